"""Read the disk for what a policy's patterns match, so that planning can be pure."""
