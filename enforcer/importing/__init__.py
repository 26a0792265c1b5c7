"""Policies made from the settings of other sandboxes."""
