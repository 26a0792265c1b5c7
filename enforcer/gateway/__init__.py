"""Requests to routes, on aiohttp: keys, endpoint rules, rate limits and DLP."""
