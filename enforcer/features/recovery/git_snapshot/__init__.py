"""Record the state of the workspace's repositories before and after a run.

It runs in the supervisor, and starts git in a sandbox of its own. It guards the host against a config that the run
planted, and the record against the run.
"""
