"""Look hosts up in the block lists, inside the proxy."""

from collections.abc import Callable, Mapping

from enforcer.core.proxy.hooks import ProxyHook
from enforcer.core.proxy.supervisor_link import ProxySettings
from enforcer.core.startup.light import Any
from enforcer.features.threat_feeds.index import Threats
from enforcer.features.threat_feeds.section import FEED, ThreatFeeds


class ThreatLookup(ProxyHook):
    """Holds each list's index, which the supervisor sends and replaces."""

    def __init__(self, settings: ProxySettings, given: ThreatFeeds) -> None:
        self._threats = Threats(given)

    def receivers(self) -> Mapping[str, Callable[[Any, list[int]], None]]:
        return {FEED: lambda name, fds: self._threats.load(name, fds[0])}

    def threat(self, host: str) -> tuple[str, str] | None:
        return self._threats.find(host)
