"""``[dlp]``: find sensitive text in requests to model providers, and redact, block or log it.

Runs in the proxy, as a part of the gateway. Guards personal data and credentials on their way to a model.
"""
