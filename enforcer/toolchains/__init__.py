"""What a toolchain's profile learns from the user's own tools: registries, settings and folders.

No tool is ever run. Its configuration and its built-in default are read from files that the sandbox cannot write.
"""
