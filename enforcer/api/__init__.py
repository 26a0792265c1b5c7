"""Load policies, explain verdicts and manage sessions, for the CLI and other clients.

Nothing here prints or parses a command line. Every launch imports this file, so it imports nothing.
"""
