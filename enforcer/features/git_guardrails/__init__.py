"""The exec key ``git_does``, which matches a git command by what it would do.

It runs wherever exec rules are evaluated: in the supervisor, and in the CLI for ``why``. It guards against force
pushes, pushes to named branches, hard resets and cleans. The kernel cannot check this key.
"""
