"""Load, merge, validate and match policies. Whatever depends on the machine arrives in a ``Context``."""
