"""Complete the python, node, rust, go and java profiles from the user's own tools and settings.

Runs in the supervisor, and in commands that load a policy; a confined helper process asks registries where their files
are. Guards the logins in those settings, and takes no setting from a file that a sandbox can write.
"""
