"""Fuzzing of the enforcer's own parsers. Only ``run`` needs atheris."""
