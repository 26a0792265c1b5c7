"""The process outside the sandbox that judges its execs, writes the log, and outlives it."""
