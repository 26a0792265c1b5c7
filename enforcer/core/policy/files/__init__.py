"""File rules: how they are read, intersected with a mandate's, and compiled for the kernel."""
