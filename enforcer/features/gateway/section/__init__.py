"""The ``[network.routes]`` tables: how they are read, bound by a mandate and shown in a plan."""
