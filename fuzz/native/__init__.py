"""Fuzz targets for the native broker, in C."""
