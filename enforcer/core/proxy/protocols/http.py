"""The head of an HTTP/1 request: where it wants to go, how to pass it on, and how to refuse it.

Invariants: a head that is malformed or too long raises ValueError, without the offending line. A forwarded request
loses the headers that were meant for the proxy. ``_PLAIN_HEAD`` matches only what h11 accepts and reads the same way.
"""

import re
from http import HTTPStatus
from typing import NamedTuple

import h11

from enforcer.core.base.text import printable
from enforcer.core.policy.match import hosts
from enforcer.core.policy.verdict import Verdict, verdict_text

MAX_HEAD = 1 << 16
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"

_ABSOLUTE = re.compile(r"(?i)(https?)://(?:[^/?#\\]*@)?([^/?#]*)([^#]*)")
FOR_THE_PROXY = (b"proxy-connection", b"proxy-authorization", b"keep-alive")
HEAD_END = re.compile(rb"\r?\n\r?\n")
_INTERIM = re.compile(rb"HTTP/1\.\d 1(\d\d)")
_PERSISTENCE = re.compile(rb"(?i)\r?\n(?:connection|proxy-connection|keep-alive):[^\r\n]*")

# h11 takes ten times as long, so it is left the heads that this does not match: those with a body, without exactly
# one Host, or with anything odd about them. A line can match in only one way, so matching is linear.
_OTHER_HEADERS = rb"(?:(?!(?i:host|content-length|transfer-encoding):)[\w-]+:[\t -~]*\r\n)*"
_PLAIN_HEAD = re.compile(
    rb"([A-Z]+) ([!-~]+) HTTP/1\.[01]\r\n%s(?i:host): ([!-~]+)\r\n%s\r\n" % (_OTHER_HEADERS, _OTHER_HEADERS)
)


class Head(NamedTuple):
    """A valid request head, and the bytes that followed it."""

    method: bytes
    target: bytes
    host: bytes  # the header's value, if there is one
    text: bytes
    rest: bytes

    @property
    def request(self) -> h11.Request:
        """The head with all of its headers, which is parsed each time."""
        parsed = _parse_request(self.text)
        assert parsed
        return parsed[0]

    @property
    def is_tunnel(self) -> bool:
        return self.method == b"CONNECT"

    @property
    def is_for_a_server(self) -> bool:
        """Whether the client does not know that it speaks to a proxy."""
        return self.target.startswith(b"/")

    def claims(self) -> list[str]:
        """Return every host that the request asks a server for, without ports."""
        stated = [self.host.decode("latin-1")] if self.host else []
        if url := _ABSOLUTE.match(self.target.decode()):
            stated.append(url[2])
        return [hosts.split_port(authority)[0] for authority in stated]

    def destination(self) -> tuple[str, int]:
        """Return where a request made to a proxy wants to go."""
        target = self.target.decode()
        if self.is_tunnel:
            host, port = hosts.split_port(target)
            return host, port or 443
        url = _ABSOLUTE.match(target)
        if url is None or url[1].lower() != "http":
            raise ValueError("this is a proxy: ask for a whole http:// URL, or use CONNECT")
        host, port = hosts.split_port(url[2])
        return host, port or 80

    def for_origin(self) -> bytes:
        """Return the request as its server expects it.

        It is the connection's last: the next may be for another host.
        """
        request, url = self.request, _ABSOLUTE.match(self.target.decode())
        assert url
        names = {name for name, _ in request.headers}
        dropped = FOR_THE_PROXY if b"upgrade" in names else (*FOR_THE_PROXY, b"connection")
        headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
        if b"host" not in names:
            headers.append((b"Host", url[2].encode()))
        if b"upgrade" not in names:
            headers.append((b"Connection", b"close"))
        target = url[3] if url[3].startswith("/") else "/" + url[3]
        start = b"%s %s HTTP/%s" % (self.method, target.encode(), request.http_version)
        return b"\r\n".join([start, *(b"%s: %s" % header for header in headers), b"", self.rest])


def parse_head(data: bytes) -> Head | None:
    """Parse a request's head, or return None until it is all there. Raise ValueError if malformed or too long."""
    if not (data := data.lstrip(b"\r\n")):
        return None
    if plain := _PLAIN_HEAD.match(data, 0, MAX_HEAD):
        return Head(plain[1], plain[2], plain[3], plain[0], data[plain.end() :])
    return parse_any_head(data)


def parse_any_head(data: bytes) -> Head | None:
    """Parse a head with h11 alone. It must begin with its request line."""
    if not (parsed := _parse_request(data)):
        return None
    request, rest = parsed
    host = next((value for name, value in request.headers if name == b"host"), b"")  # h11 refuses a second
    return Head(request.method, request.target, host, data[: len(data) - len(rest)], rest)


def _parse_request(data: bytes) -> tuple[h11.Request, bytes] | None:
    connection = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD)
    connection.receive_data(data)
    try:
        event = connection.next_event()
    except h11.RemoteProtocolError as error:
        # h11 quotes the offending line, which may hold a credential.
        raise ValueError(f"malformed HTTP ({str(error).partition(':')[0]})") from None
    if not isinstance(event, h11.Request):
        return None
    if len(data) - len(rest := connection.trailing_data[0]) > MAX_HEAD:
        raise ValueError(f"the request's head is longer than {MAX_HEAD >> 10} KiB")
    return event, rest


def for_client(data: bytes) -> tuple[bytes, bytes | None]:
    """Mark a server's response as the connection's last, or the client would send its next request down it.

    Returns what to pass on, and what to hold until more arrives: None once the rest needs no reading.
    """
    passed = b""
    while end := data.startswith(b"HTTP/") and HEAD_END.search(data):
        interim = _INTERIM.match(data)
        if not interim:
            head = _PERSISTENCE.sub(b"", data[: end.start()])
            return passed + head + b"\r\nConnection: close\r\n\r\n" + data[end.end() :], None
        if interim[1] == b"01":  # switching protocols
            return passed + data, None
        passed, data = passed + data[: end.end()], data[end.end() :]
    return (passed, data) if b"HTTP/".startswith(data[:5]) and len(data) <= MAX_HEAD else (passed + data, None)


class LastResponse:
    """``for_client`` as a relay's filter."""

    def __init__(self) -> None:
        self._held = b""

    def __call__(self, data: bytes) -> tuple[bytes, bool]:
        passed, held = for_client(self._held + data) if data else (self._held, None)
        self._held = held or b""
        return passed, held is not None


def response(status: HTTPStatus, message: str) -> bytes:
    body = f"enforcer: {printable(message)}\n".encode()
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"X-Content-Type-Options: nosniff\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    ).encode() + body


def refusal(verdict: Verdict) -> bytes:
    return response(HTTPStatus.FORBIDDEN, verdict_text(verdict))
