"""Parse and match globs, host names and IP addresses."""
