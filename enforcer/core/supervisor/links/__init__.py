"""The supervisor's ends of the broker, the proxy, the masker and the eBPF programs."""
