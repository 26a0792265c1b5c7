"""Calls performed for the sandbox, by its init, on the broker's own copy of their arguments.

The broker has the sandbox's namespaces, user and Landlock ruleset, so the kernel bounds its mistakes. It serves
one call at a time, and every call that makes or moves a name comes to it: nothing inside can change what a path
means between the verdict and the act.
"""
