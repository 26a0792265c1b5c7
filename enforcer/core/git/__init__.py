"""Read git's files without running git, and tell which changes to them could make git run a program."""
