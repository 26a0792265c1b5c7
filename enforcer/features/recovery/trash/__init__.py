"""Save the files that match ``trash_globs`` before a run removes or replaces them.

The broker holds the call, a worker of the supervisor makes the copy, and the CLI restores. It guards against loss by
removal: a file that cannot be saved is not removed.
"""
