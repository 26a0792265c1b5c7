"""The gateway's HTTP: serve the sandbox, and carry requests and responses to and from an upstream."""
