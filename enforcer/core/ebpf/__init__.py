"""Compile, load and configure the eBPF layers, whose C is in bpf/. Only root's supervisor uses them."""
