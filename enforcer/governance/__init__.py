"""Signed policies and the machine's mandate. Imported only by a run that has either."""
