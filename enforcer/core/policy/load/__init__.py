"""Choose, find and parse the profiles, files and flags that a policy is made of."""
