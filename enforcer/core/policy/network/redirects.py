"""The ``[[network.dns_redirect]]`` and ``[[network.connect_redirect]]`` tables, and where they send a connection.

A redirect applies only to a connection that is already allowed. A metadata or link-local target is refused on reading.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from enforcer.core.policy.match import addresses, hosts
from enforcer.core.policy.network.rules import identified
from enforcer.core.policy.table import Table

T = TypeVar("T")

SILENT, AUDIT_ONLY, WARN = _VISIBILITIES = ("silent", "audit_only", "warn")
_FAIL_CLOSED, *_ = _FAILURES = ("fail_closed", "fail_open", "retry_original")
_PASSTHROUGH, _REWRITE = _MODES = ("passthrough", "rewrite_sni")


class Redirect(NamedTuple):
    """One DNS or connect redirect."""

    name: str
    match: re.Pattern[str]
    host: str
    port: int | None  # None: the port that was dialled
    sni: str  # if set, TLS is ended and opened anew under this name
    message: str
    visibility: str
    falls_back: bool


class DialTarget(NamedTuple):
    """One host and port to try for a connection."""

    host: str
    port: int
    redirect: Redirect | None = None  # None for the original
    name: str = ""  # the name to which a DNS redirect gave this address

    @property
    def sni(self) -> str:
        return self.redirect.sni if self.redirect else ""


class Redirects(NamedTuple):
    """A policy's DNS and connect redirects, each in the order they are tried."""

    dns: tuple[Redirect, ...] = ()
    connect: tuple[Redirect, ...] = ()

    def lookup(self, host: str) -> Redirect | None:
        found = next((redirect for redirect in self.dns if redirect.match.fullmatch(host)), None)
        return found if found and addresses.parse_address(host) is None and not hosts.is_local(host) else None

    def dial_targets(self, host: str, port: int) -> list[DialTarget]:
        """Return the targets for a connection that is already allowed, in the order to try them."""
        targets = [DialTarget(host, port)]
        if renamed := self.lookup(host):
            targets = [DialTarget(renamed.host, port, renamed, host), *(targets if renamed.falls_back else [])]
        spellings = [text for name in (host, targets[0].host) for text in (hosts.join_port(name, port), name)]
        if moved := next((rule for rule in self.connect if any(map(rule.match.fullmatch, spellings))), None):
            target = (self.lookup(moved.host) or moved).host
            targets = [
                DialTarget(target, moved.port or port, moved, moved.host if target != moved.host else ""),
                *(targets if moved.falls_back else []),
            ]
        return targets


def read_redirects(tables: Sequence[Table]) -> Redirects:
    """Read the redirects of both kinds, the strongest source's first."""

    def read(key: str, target: Callable[[Table], tuple[str, int | None, str]]) -> tuple[Redirect, ...]:
        named = (pair for network in reversed(tables) for pair in identified(network.tables(key)).items())
        return tuple(_redirect(name, table, *target(table)) for name, table in named)

    return Redirects(read("dns_redirect", _dns_target), read("connect_redirect", _connect_target))


def _redirect(name: str, table: Table, host: str, port: int | None, sni: str) -> Redirect:
    return Redirect(
        *(name, _required(table, "match", _regex), host, port, sni),
        message=table.value("reason", str) or "",
        visibility=table.choice("visibility", _VISIBILITIES) or AUDIT_ONLY,
        falls_back=table.choice("on_failure", _FAILURES) not in (None, _FAIL_CLOSED),
    )


def _dns_target(table: Table) -> tuple[str, None, str]:
    return _required(table, "resolve_to", _address), None, ""


def _connect_target(table: Table) -> tuple[str, int | None, str]:
    host, port = _required(table, "redirect_to", _endpoint)
    tls = table.table("tls")
    if tls and tls.choice("mode", _MODES) == _REWRITE:
        return host, port, _required(tls, "sni", hosts.normalise)
    if tls and "sni" in tls.data:
        raise tls.error("sni", f'has no effect without mode = "{_REWRITE}"')
    return host, port, ""


def _required(table: Table, key: str, convert: Callable[[str], T]) -> T:
    if table.value(key, str) is None:
        raise table.error("", f"needs {key}")
    return table.each(key, convert)[0]


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        hint = r"; subdomains are '.*\.example\.com'" if text.startswith("*") else ""
        raise ValueError(f"not a regular expression ({error}){hint}") from None


def _endpoint(text: str) -> tuple[str, int | None]:
    if "/" in text:
        raise ValueError("expected HOST:PORT, with no scheme or path")
    host, port = hosts.split_port(text)
    if hosts.is_metadata(host := hosts.normalise(host)):
        raise ValueError("link-local addresses and cloud metadata services are always denied")
    return host, port


def _address(text: str) -> str:
    host, port = _endpoint(text)
    if port or (number := addresses.parse_address(host)) is None:
        raise ValueError("expected an IPv4 or IPv6 address; for a name or a port, use a connect_redirect")
    if any(addresses.parse_range(span).holds(number) for span in (addresses.SYNTHETIC_IPV4, addresses.SYNTHETIC_IPV6)):
        raise ValueError("that range stands for names inside the sandbox; use a connect_redirect")
    return host
