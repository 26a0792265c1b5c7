"""The filtering proxy. ``dns``, ``tls``, ``http`` and ``sniff`` are protocol logic with no I/O."""
