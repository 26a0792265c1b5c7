"""The ``[threat_feeds]`` section."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from enforcer.core.policy.context import Context
from enforcer.core.policy.load.table import Source, Table, last, sections
from enforcer.core.policy.match import hosts
from enforcer.core.policy.network.rules import identified

AUDIT = "audit"
_KEYS = ("enabled", "feeds", "local_lists", "allowlist", "action", "sync_interval", "required")
_FORMATS = ("hostfile", "domain-list")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DEFAULT_INTERVAL = 6 * 3600


class Feed(NamedTuple):
    name: str
    location: str  # a URL, or a local list's path

    @property
    def is_local(self) -> bool:
        return self.location.startswith("/")


class ThreatFeeds(NamedTuple):
    feeds: tuple[Feed, ...]
    allowlist: frozenset[str] = frozenset()
    denies: bool = True
    interval: int = _DEFAULT_INTERVAL
    required: bool = True  # a feed of which there is no copy stops the run


def read_threat_feeds(sources: Sequence[Source], context: Context) -> ThreatFeeds | None:
    tables = sections(sources, "threat_feeds", _KEYS)
    feeds = {}
    for table in tables:
        for name, feed in identified(table.tables("feeds")).items():
            feeds[name] = Feed(name, _url(feed.only(("id", "name", "url", "format")), context))
        for path in local_lists(table, context):
            feeds[path] = Feed(path, path)
    denies = last((table.choice("action", ("deny", "block", AUDIT)) for table in tables), "deny") != AUDIT
    found = ThreatFeeds(
        feeds=tuple(feeds.values()),
        allowlist=frozenset(name for table in tables for name in table.each("allowlist", _domain)),
        denies=denies,
        interval=last(map(_interval, tables), _DEFAULT_INTERVAL),
        required=last((table.value("required", bool) for table in tables), denies),
    )
    return found if last((table.value("enabled", bool) for table in tables), True) and feeds else None


def local_lists(table: Table, context: Context) -> list[str]:
    """A relative path starts at the policy file's directory."""
    directory = os.path.dirname(table.source.path) or context.workspace
    return [os.path.normpath(os.path.join(directory, path)) for path in table.each("local_lists", context.expand)]


def _url(feed: Table, context: Context) -> str:
    feed.choice("format", _FORMATS)  # one reader takes both, since published lists mix them
    if not feed.value("url", str):
        raise feed.error("", "needs url")
    url = feed.each("url", context.expand)[0]
    if not re.fullmatch(r"https?://[^/?#\s]+\S*", url):
        raise feed.error("url", "expected an http:// or https:// URL; a file goes in local_lists")
    if "@" in re.split(r"[/?#]", url)[2]:  # never with the value
        raise feed.error("url", "a feed's URL cannot hold a user name or a password")
    return url


def _domain(text: str) -> str:
    return hosts.normalise(text.removeprefix("*."))


def _interval(table: Table) -> int | None:
    if (text := table.value("sync_interval", str)) is None:
        return None
    seconds = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d{1,6})([smhd])", text))
    if not (seconds and re.fullmatch(r"(\d{1,6}[smhd])+", text)):
        raise table.error("sync_interval", 'expected a duration such as "30m", "6h" or "1d12h"')
    return seconds
