"""The entry point and the core's commands. A feature's commands are in that feature's package."""
