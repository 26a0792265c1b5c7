"""The ``[audit]`` section: how large a session's log may grow, and where its events go besides."""

from collections.abc import Sequence
from typing import NamedTuple

from enforcer.core.policy.limits import size
from enforcer.core.policy.load.table import Source, last, sections
from enforcer.core.policy.match import hosts

JOURNALD, UNIX, UDP, TCP = "journald", "unix", "udp", "tcp"
_USUAL = {"journald": "journald:///run/systemd/journal/socket", "syslog": "syslog:///dev/log"}
_KEYS = ("sinks", "max_size")
_MAX_SINKS = 16
_SMALLEST_LOG = 1 << 20
_SYSLOG_PORT = 514
_LONGEST_PATH = 107  # of a Unix socket
_FORMS = "journald, syslog, journald:///SOCKET, syslog:///SOCKET, syslog+udp://HOST[:PORT] or syslog+tcp://HOST[:PORT]"


class Sink(NamedTuple):
    name: str  # as written
    transport: str
    place: str  # a socket's path, or a host
    port: int = 0

    @property
    def is_the_machines(self) -> bool:
        return self.name in _USUAL


def read_sinks(sources: Sequence[Source]) -> tuple[Sink, ...]:
    tables = sections(sources, "audit", _KEYS)
    sinks = tuple(dict.fromkeys(sink for table in tables for sink in table.each("sinks", parse_sink)))
    if len(sinks) > _MAX_SINKS:
        raise tables[-1].error("sinks", f"at most {_MAX_SINKS} are allowed")
    return sinks


def read_log_cap(sources: Sequence[Source]) -> int:
    """In bytes; 0 if no source states one."""
    tables = sections(sources, "audit", _KEYS)
    for table in tables:
        if (size(table, "max_size") or _SMALLEST_LOG) < _SMALLEST_LOG:
            raise table.error("max_size", 'expected a size of at least 1 MiB, such as "2G"')
    return int(last((size(table, "max_size") for table in tables), 0))


def parse_sink(text: str) -> Sink:
    scheme, _, place = _USUAL.get(text, text).partition("://")
    if scheme in _USUAL and place.startswith("/"):
        if len(place.encode()) > _LONGEST_PATH:
            raise ValueError(f"a socket's path may have at most {_LONGEST_PATH} bytes")
        return Sink(text, JOURNALD if scheme == JOURNALD else UNIX, place)
    if scheme not in ("syslog+udp", "syslog+tcp"):
        raise ValueError(f"expected {_FORMS}")
    host, port = hosts.split_port(place.removesuffix("/"))
    return Sink(text, scheme.removeprefix("syslog+"), hosts.normalise(host), port or _SYSLOG_PORT)
