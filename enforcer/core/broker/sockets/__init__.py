"""The broker's handlers for socket and System V IPC calls."""
