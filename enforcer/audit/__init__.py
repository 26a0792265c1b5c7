"""The audit log: the writer, the reader, and the summary and report of a run."""
