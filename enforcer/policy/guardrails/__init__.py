"""What a git command would do, for the rules that guard against it."""
