"""The eBPF engine: compile with bcc, pin, fill maps, drain events. ``engine`` is the way in."""
