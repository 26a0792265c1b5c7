"""Network rules: how they are read, and the verdicts on hosts, addresses and ports."""
