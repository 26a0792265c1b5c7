"""The checker process: ask the providers about a package, and apply the rules to their findings."""
