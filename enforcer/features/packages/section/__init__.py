"""Read the ``[packages]`` tables, and check them against a mandate."""
