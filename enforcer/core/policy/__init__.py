"""Read a policy into plain data, and give verdicts by it. Nothing here enforces a verdict."""
