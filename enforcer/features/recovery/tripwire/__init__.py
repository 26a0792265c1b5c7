"""End a run when a protected file changes, and put the file back.

It runs in the supervisor, and in a watcher that the supervisor forks. It guards protected files after the fact: it
detects a change, and does not prevent it.
"""
