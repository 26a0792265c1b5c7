"""Hand a secret to the one program that may have it, over a socket that the supervisor serves."""
