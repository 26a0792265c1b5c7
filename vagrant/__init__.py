"""The kernel matrix: one list of kernels, booted by plain QEMU or by Vagrant."""
