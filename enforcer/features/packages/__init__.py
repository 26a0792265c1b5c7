"""``[packages]``: check npm and Python packages as the sandbox downloads them.

The supervisor reads the lock files and keys, the proxy identifies each download, and a checker process asks the
providers. Guards the sandbox from packages that the rules block, and private names from public providers.
"""
