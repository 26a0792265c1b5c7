"""Notice a route's fake key on its way somewhere else: whatever sends it would have sent the real key.

- A key is found as it is, percent-encoded or in base64, also across the chunks of a stream. Other encodings pass.
"""

import base64
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.features.gateway.section.routes import Route

LEAK = "<leak>"


class Leaks:
    """The fake keys that must not go to a destination."""

    def __init__(self, routes: Iterable[Route], fakes: Mapping[str, str], bound_for: Route | None = None) -> None:
        """Leave out the keys of the upstream that is ``bound_for``: a key may go there by any route."""
        keyed = [route for route in routes if route.credential_env]
        own = {route.credential_env for route in keyed if bound_for and route.upstream.root == bound_for.upstream.root}
        self._owners = {
            spelling: route
            for route in keyed
            if route.credential_env not in own
            for spelling in spellings(fakes[route.credential_env])
        }
        self.reach = max(map(len, self._owners), default=0)

    def __bool__(self) -> bool:
        return bool(self._owners)

    def find(self, data: bytes) -> Verdict | None:
        for spelling, route in self._owners.items():
            if spelling in data:
                reason = f"it carries ${route.credential_env}, which is for the route {route.name} alone"
                return Verdict(DENY, LEAK, reason)
        return None


class LeakScanner:
    """Searches one stream for fake keys, across the ends of its chunks."""

    def __init__(self, leaks: Leaks) -> None:
        self._leaks = leaks
        self._tail = b""

    def find(self, data: bytes) -> Verdict | None:
        if not self._leaks:
            return None
        data = self._tail + data
        self._tail = data[-self._leaks.reach :]
        return self._leaks.find(data)


def spellings(key: str) -> Iterator[bytes]:
    """Yield a key as it is, as in a URL, and in base64 at each of the three offsets that a user name can cause."""
    yield from (key.encode(), quote(key, safe="").encode())
    for skip in range(3):
        rest = key.encode()[skip:]
        yield base64.b64encode(rest[: len(rest) // 3 * 3])
