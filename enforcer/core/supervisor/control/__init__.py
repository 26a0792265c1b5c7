"""A session's files on disk, and the control socket of each run."""
