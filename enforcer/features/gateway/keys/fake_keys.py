"""Make the keys that the sandbox holds in place of the real ones."""

import os
from collections.abc import Sequence

from enforcer.core.sandbox.scan.hooks import ScanAdditions, ScanRequest
from enforcer.features.gateway.section.routes import Route, routes_of
from enforcer.features.gateway.section.values import fill

_ALPHABET = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"


def make_fakes(routes: Sequence[Route]) -> dict[str, str]:
    """Return a random fake key for each variable. Routes that name the same variable share a key."""
    return {route.credential_env: fill(route.fake_format, _draw) for route in routes[::-1] if route.credential_env}


def _draw(count: int) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in os.urandom(count))


def scan(request: ScanRequest) -> ScanAdditions:
    """Give the command a fake key for each route."""
    return ScanAdditions(variables=make_fakes(routes_of(request.policy.network)))
