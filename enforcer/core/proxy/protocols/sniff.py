"""Tell from a client's first bytes which names it asks its server for.

Invariants: what looks like TLS or HTTP but cannot be read raises ValueError, and never passes for another protocol.
"""

import re
from typing import NamedTuple

from enforcer.core.proxy.protocols import http, tls

MAX_OPENING = 1 << 17

_METHODS = (b"GET ", b"HEAD ", b"POST ", b"PUT ", b"DELETE ", b"OPTIONS ", b"PATCH ", b"TRACE ", b"CONNECT ")
_REQUEST_LINE_END = re.compile(rb"(?i)\sHTTP/1\.\d\s*\Z")


class SniffResult(NamedTuple):
    """Whether a client speaks HTTP, and the hosts that its first message names."""

    is_http: bool
    claims: list[str]


_OTHER = SniffResult(False, [])


def sniff(data: bytes) -> SniffResult | None:
    """Classify a client's first bytes, or return None until there are enough. Raise ValueError for bad TLS or HTTP."""
    opening = _tls(data) if tls.looks_like_tls(data) else _http(data)
    if opening is None and len(data) > MAX_OPENING:
        raise ValueError(f"the connection's first message is longer than {MAX_OPENING >> 10} KiB")
    return opening


def _tls(data: bytes) -> SniffResult | None:
    names = tls.server_names(data)
    return None if names is None else SniffResult(False, names)


def _http(data: bytes) -> SniffResult | None:
    line, newline, _ = data.lstrip(b"\r\n").partition(b"\n")  # servers skip empty lines
    if not newline:
        return None if any(method.startswith(line[: len(method)]) for method in _METHODS) else _OTHER
    if not _REQUEST_LINE_END.search(line[-64:]):
        return _OTHER
    head = http.parse_head(data)
    return None if head is None else SniffResult(True, head.claims())
