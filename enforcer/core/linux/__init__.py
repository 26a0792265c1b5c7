"""Thin typed wrappers that keep the kernel's names. Nothing here knows about policy."""
