"""Run under a permissive policy, and log what the run does and what a draft would have denied."""
