"""Notice a route's fake key on its way somewhere else: whatever sends it would have sent the real one."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.features.gateway.section.routes import Route

LEAK = "<leak>"


class Leaks:
    def __init__(self, routes: Iterable[Route], fakes: Mapping[str, str], bound_for: Route | None = None) -> None:
        """A key may go to its own upstream, by any route."""
        keyed = [route for route in routes if route.credential_env]
        own = {each.credential_env for each in keyed if bound_for and each.upstream.root == bound_for.upstream.root}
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
    """Over one stream."""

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
    """As it is, in a URL, and in base64 at each of the three offsets that a user name can put it at."""
    yield from (key.encode(), quote(key, safe="").encode())
    for skip in range(3):
        rest = key.encode()[skip:]
        yield base64.b64encode(rest[: len(rest) // 3 * 3])
