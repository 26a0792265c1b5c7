"""Start a run that outlives its terminal, and attach to it later.

It runs in the CLI, and in a pty server that is the supervisor's parent. It makes no verdict. The output that it stores
is redacted and printable.
"""
