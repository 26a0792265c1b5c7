"""Replace a trapped call with another under ptrace, in the supervisor."""
