"""Turn recorded sessions into a policy, for ``enforcer policy generate``."""
