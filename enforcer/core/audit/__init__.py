"""Write a run's audit log, keep the log under its cap, and sum up the verdicts."""
