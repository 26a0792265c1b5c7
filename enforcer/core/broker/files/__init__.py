"""The broker's handlers for file calls."""
