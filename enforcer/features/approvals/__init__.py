"""Hold an exec, a connection or a package until a person approves it.

The queue runs in the supervisor, and the commands that answer run in the CLI. It guards every ``ask`` verdict: a call
goes ahead only on a yes, with a one-time code if the policy wants that, or if a patch has since allowed it.
"""
