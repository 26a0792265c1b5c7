"""What the enforcer keeps for itself: its directories, its cache, and a run's certificate authority."""
