"""The egress proxy: a confined process outside the sandbox that evaluates and carries its DNS and TCP."""
