"""The commands that send patches: ``enforcer policy patch`` and ``enforcer net``."""
