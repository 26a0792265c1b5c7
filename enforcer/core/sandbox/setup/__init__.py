"""Set up each layer of a sandbox: mounts, network, Landlock, seccomp and limits."""
