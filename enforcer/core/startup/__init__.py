"""Shortcuts that keep a launch fast, by not importing the slow parts of the standard library."""
