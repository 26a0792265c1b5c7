"""Read the server name and the application protocols from a TLS ClientHello, however it is split into records.

Invariants: every length is checked against the data. Every server name is returned, not only the first.
"""

import struct

_HANDSHAKE = 0x16
_CLIENT_HELLO = 1
_SERVER_NAME = 0
_ALPN = 16
_EXTENSION_HEAD = struct.Struct("!HH")  # its kind and its length
_CUT_SHORT = "a TLS hello is cut short"


def looks_like_tls(data: bytes) -> bool:
    return data[0] == _HANDSHAKE and data[1:2] in (b"", b"\x03")


def server_names(data: bytes) -> list[str] | None:
    """Return every name in the hello, or None until it is all there. Raise ValueError if it is malformed."""
    extensions = _extensions(data)
    return None if extensions is None else _entries(extensions, _SERVER_NAME, skip=1, length_bytes=2)


def protocols(data: bytes) -> list[str]:
    """Return the application protocols that a whole hello offers."""
    offered = _entries(_extensions(data) or [], _ALPN, skip=0, length_bytes=1)
    return [name for name in offered if name and name.isascii()]


def _extensions(data: bytes) -> list[tuple[int, bytes]] | None:
    message = bytearray()
    at = 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if len(data) < end:
            return None
        if data[at] != _HANDSHAKE or end == at + 5:
            raise ValueError("a TLS hello is interrupted by another record")
        message += data[at + 5 : end]
        at = end
    if message[0] != _CLIENT_HELLO:
        raise ValueError("a TLS connection does not begin with a hello")
    hello, _ = _vector(bytes(message[1:]), 3)
    rest = hello[34:]  # after the version and the random
    for length_bytes in (1, 2, 1):  # session id, cipher suites, compression methods
        _, rest = _vector(rest, length_bytes)
    extensions = _vector(rest, 2)[0] if rest else b""
    found, at = [], 0
    while at < len(extensions):
        if at + 4 > len(extensions):
            raise ValueError(_CUT_SHORT)
        kind, length = _EXTENSION_HEAD.unpack_from(extensions, at)
        at += 4 + length
        if at > len(extensions):
            raise ValueError(_CUT_SHORT)
        found.append((kind, extensions[at - length : at]))
    return found


def _entries(extensions: list[tuple[int, bytes]], wanted: int, skip: int, length_bytes: int) -> list[str]:
    found = []
    for entries in (_vector(body, 2)[0] for kind, body in extensions if kind == wanted):
        while entries:
            entry, entries = _vector(entries[skip:], length_bytes)
            found.append(entry.decode("latin-1"))
    return found


def _vector(data: bytes, length_bytes: int) -> tuple[bytes, bytes]:
    """Split a length-prefixed field from what follows it."""
    end = length_bytes + int.from_bytes(data[:length_bytes])
    if len(data) < end:
        raise ValueError(_CUT_SHORT)
    return data[length_bytes:end], data[end:]
