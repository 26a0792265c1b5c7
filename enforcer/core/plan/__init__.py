"""Decide which layer enforces each rule of a policy on a given host, and how strongly."""
