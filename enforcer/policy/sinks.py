"""``[audit] sinks``: where a run's events go besides its log."""

from collections.abc import Sequence
from typing import NamedTuple

from enforcer.policy import hosts
from enforcer.policy.table import Source, sections

JOURNALD, UNIX, UDP, TCP = "journald", "unix", "udp", "tcp"
_USUAL = {"journald": "journald:///run/systemd/journal/socket", "syslog": "syslog:///dev/log"}
_MAX_SINKS = 16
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
    tables = sections(sources, "audit", ("sinks",))
    sinks = tuple(dict.fromkeys(sink for table in tables for sink in table.each("sinks", parse_sink)))
    if len(sinks) > _MAX_SINKS:
        raise tables[-1].error("sinks", f"at most {_MAX_SINKS} are allowed")
    return sinks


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
