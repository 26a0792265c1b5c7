"""Sign and verify policy files, and take up signed replacements."""
