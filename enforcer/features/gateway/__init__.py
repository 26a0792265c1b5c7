"""The API gateway: the sandbox holds fake keys, and the gateway adds the real keys to allowed requests.

The supervisor reads the keys, and the proxy serves the requests. Guards the real keys, and enforces each route's
endpoint rules, rate limits and ``[dlp]``.
"""
