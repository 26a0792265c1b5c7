"""The sections of a policy, and the steps that walk them: merge, intersect with a mandate, and plan. Pure."""
