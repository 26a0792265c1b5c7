"""What the enforcer keeps on disk, and where."""
