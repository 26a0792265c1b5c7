"""The proxy's part: identify each request to a registry, and hold a download until the checker has answered."""
