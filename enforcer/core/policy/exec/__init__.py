"""Exec rules: their match keys, how they are read, and the verdicts that they give."""
