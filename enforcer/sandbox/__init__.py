"""Probe the host, survey its files, apply a plan, and run init."""
