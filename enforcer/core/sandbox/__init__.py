"""Build a sandbox from a plan, and start the command in it."""
