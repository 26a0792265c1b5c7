"""Small building blocks: errors, paths, text, units, safe file access and features."""
