"""Find out which enforcement layers the host has."""
