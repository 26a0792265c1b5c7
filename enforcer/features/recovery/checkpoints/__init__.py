"""Save the workspace, and roll it back.

It runs in the CLI, in the supervisor, and in a worker that takes the automatic checkpoints. It guards the workspace's
files against a run, and against a rollback itself.
"""
