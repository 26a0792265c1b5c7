"""Write a policy from recorded runs, and judge a recorded run against a draft."""
