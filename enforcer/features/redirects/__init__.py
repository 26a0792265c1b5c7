"""Run one program in place of another, and send writes to copies of files.

Exec redirects run in the supervisor, and file redirects in the broker with the supervisor's help. A redirect grants
nothing: the replacement and the copy are evaluated like any other program or file.
"""
