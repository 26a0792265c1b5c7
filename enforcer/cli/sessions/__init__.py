"""The commands that list, follow, stop and remove sessions."""
