"""Serve ``[[filesystem.redirect]]`` from the broker, as an overlay of copies on the originals."""
