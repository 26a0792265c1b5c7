"""Get back what a run destroyed. The workspace is hostile here, and may change at any moment."""
