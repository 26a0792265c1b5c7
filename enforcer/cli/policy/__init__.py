"""``enforcer policy``: the dispatcher, and the subcommands that belong to the core."""
