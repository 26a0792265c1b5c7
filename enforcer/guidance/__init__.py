"""Words for the agent inside, so that it stops retrying a wall. Nothing here changes a verdict."""
