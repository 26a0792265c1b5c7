"""Read the machine's mandate, and turn it into a policy for one user and workspace."""
