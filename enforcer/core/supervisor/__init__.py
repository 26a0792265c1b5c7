"""The supervisor: the process outside the sandbox that launches a run, answers its trapped calls and keeps its log."""
