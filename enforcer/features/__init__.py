"""The optional features, one package each. The core reaches them only through ``enforcer.registry``.

A feature's code has the rights of the process that it runs in, so this is a boundary for review and not for privilege.
"""
