"""The exec gate: identify each program that the sandbox starts, and evaluate it."""
