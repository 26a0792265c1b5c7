"""The audit log: events, the writer, and the summary of a run."""
