"""Readers for the values in a ``[network.routes.NAME]`` table. Each raises ValueError for a bad one."""

import re
from collections.abc import Callable
from typing import NamedTuple

from enforcer.core.policy.match import hosts
from enforcer.core.policy.table import Table
from enforcer.features.gateway.section import endpoints

PORTS = {"http": 80, "https": 443}
_RANDOM = r"\{rand:(\d{1,3})\}"
_LEAST_RANDOM = 16
_FRAMING = ("host", "content-length", "transfer-encoding", "connection", "upgrade")
_BURSTS = {"requests_per_minute": "request_burst", "tokens_per_minute": "token_burst"}


class Origin(NamedTuple):
    """A server and a base path."""

    scheme: str
    host: str
    port: int
    path: endpoints.Path = ()

    @property
    def root(self) -> str:
        return f"{self.scheme}://" + hosts.join_port(self.host, self.port).removesuffix(f":{PORTS[self.scheme]}")

    @property
    def url(self) -> str:
        return self.root + endpoints.spell(self.path)


class RateLimits(NamedTuple):
    """A route's rates and bursts. 0 is no limit."""

    requests_per_minute: int = 0
    request_burst: int = 0
    tokens_per_minute: int = 0
    token_burst: int = 0


def origin(url: str) -> Origin:
    """Parse a URL. One with a password or a query, or of a metadata service, is refused."""
    scheme, _, rest = url.strip().partition("://")
    if (scheme := scheme.lower()) not in PORTS or not rest:
        raise ValueError("expected a URL such as https://api.example.com")
    place, _, path = rest.partition("/")
    if "@" in place or "?" in rest or "#" in rest:
        raise ValueError("the URL cannot hold a password or a query; give the key as the route's secret")
    host, port = hosts.split_port(place)
    if hosts.is_metadata(host := hosts.normalise(host)):
        raise ValueError("link-local addresses and cloud metadata services are always denied")
    try:
        return Origin(scheme, host, port or PORTS[scheme], tuple(filter(None, endpoints.read_path(f"/{path}"))))
    except ValueError as error:
        raise ValueError(f"its path is ambiguous: {error}") from None


def variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("not a variable's name")
    return name


def header(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", name) or name.lower() in _FRAMING:
        raise ValueError("not the name of a header or a parameter that can carry a key")
    return name


def template(text: str) -> str:
    text = text.replace("{{secret}}", "{}").replace("{secret}", "{}").replace("{credential}", "{}")
    if text.count("{}") != 1 or not (text.isascii() and text.isprintable()):
        raise ValueError('expected one line with {} where the key goes, such as "Bearer {}"')
    return text


def suffix(text: str) -> str:
    return endpoints.spell(tuple(filter(None, endpoints.read_path(text or "/"))))


def fake_format(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.:=+/~-]*", re.sub(_RANDOM, "", text)):
        raise ValueError('expected letters, digits and {rand:N}, such as "ghp_{rand:36}"')
    if sum(map(int, re.findall(_RANDOM, text))) < _LEAST_RANDOM:
        raise ValueError(f"needs at least {_LEAST_RANDOM} random characters, or ordinary text would pass for the key")
    return text


def fill(shape: str, draw: Callable[[int], str]) -> str:
    """Return a fake key of a format. ``draw`` gives a number of random characters."""
    return re.sub(_RANDOM, lambda found: draw(int(found[1])), shape)


def rate_limits(tables: list[Table]) -> RateLimits:
    stated = {key: table.number(key, 1, 10**12) or 0 for table in tables for key in table.data}
    for rate, burst in _BURSTS.items():
        if rate in stated:
            stated.setdefault(burst, max(1, stated[rate] // 6))
        elif burst in stated:
            raise next(table for table in tables if burst in table.data).error(burst, f"has no effect without {rate}")
    return RateLimits(**stated)
