"""The mandate's ``[audit] sinks``."""

from typing import NamedTuple

from enforcer.policy import hosts

JOURNALD, UNIX, UDP, TCP = "journald", "unix", "udp", "tcp"
_USUAL = {"journald": "journald:///run/systemd/journal/socket", "syslog": "syslog:///dev/log"}
_SYSLOG_PORT = 514
_LONGEST_PATH = 107  # of a Unix socket
_FORMS = "journald, syslog, journald:///SOCKET, syslog:///SOCKET, syslog+udp://HOST[:PORT] or syslog+tcp://HOST[:PORT]"


class Sink(NamedTuple):
    name: str  # as written
    transport: str
    place: str  # a socket's path, or a host
    port: int = 0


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
