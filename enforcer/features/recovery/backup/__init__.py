"""Save and restore the enforcer's configuration and sessions.

It runs in the CLI only. It keeps secrets out of an archive, and a hostile archive from writing elsewhere.
"""
