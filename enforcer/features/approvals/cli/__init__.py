"""The commands that answer waiting calls and enrol an authenticator."""
