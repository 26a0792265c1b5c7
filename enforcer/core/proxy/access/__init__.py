"""Decide whether a connection may be made, for which program, and to which addresses."""
