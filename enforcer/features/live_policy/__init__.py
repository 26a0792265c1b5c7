"""Change a running session's policy.

The commands run in the CLI. A patch is applied in the supervisor, which passes it on to the broker, the proxy and the
kernel. It guards the change: a patch is held to the mandate and the signing mode, and what cannot be enforced now is
reported as pending.
"""
