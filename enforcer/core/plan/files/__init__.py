"""The file part of a plan: the mounts and grants, verdicts on paths and names, and each rule's strength."""
