"""One module for each toolchain, with the functions that ``discovery.py`` calls to find its registries and settings."""
