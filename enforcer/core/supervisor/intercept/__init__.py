"""Read trapped calls out of the sandbox's processes, and send each to its handler."""
