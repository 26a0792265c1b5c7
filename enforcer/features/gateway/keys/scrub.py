"""Blank real keys in what an upstream sends back, in the encodings that servers echo them in.

A key is overwritten with as many bytes as it took, so lengths, ranges and frames stay right.
"""

import base64
import html
import json
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from enforcer.core.policy.redaction import SHORTEST_SECRET

_BLANK = b"*"
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


class Scrubber:
    """Blanks every known spelling of some keys. Keys shorter than SHORTEST_SECRET are left alone."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._blanks = {form: blank for key in keys if len(key) >= SHORTEST_SECRET for form, blank in _forms(key)}
        self._alphabet = frozenset(b"".join(self._blanks))
        self._by_first: dict[int, list[bytes]] = {}
        for form in sorted(self._blanks, key=len, reverse=True):
            self._by_first.setdefault(form[0], []).append(form)

    def scrub(self, data: bytes) -> bytes:
        """Blank the keys in data that is complete, such as a header or a message."""
        return self.paint(data, data)

    def stream(self) -> "Stream":
        """Return a scrubber for one body that arrives in chunks."""
        return Stream(self)

    def paint(self, data: bytes, canvas: bytes) -> bytes:
        """Return ``canvas``, blanked wherever ``data`` holds a key. Keys may overlap, so ``data`` is the original."""
        painted = None
        for form, blank in self._blanks.items():
            at = data.find(form)
            while at >= 0:
                painted = painted or bytearray(canvas)
                painted[at : at + len(form)] = blank
                at = data.find(form, at + 1)
        return bytes(painted) if painted else canvas

    def undecided(self, data: bytes) -> int:
        """Return where the longest ending of ``data`` starts that more bytes could make into a key."""
        start = len(data)
        if not data or data[-1] not in self._alphabet:
            return start
        for first, forms in self._by_first.items():
            at = data.find(first, max(0, len(data) - len(forms[0]) + 1), start)
            while at >= 0:
                ending = data[at:]
                if any(len(form) > len(ending) and form.startswith(ending) for form in forms):
                    start = at
                    break
                at = data.find(first, at + 1, start)
        return start


class Stream:
    """Scrubs one body, a chunk at a time.

    Only what could be the start of a key is held back, so an event that ends in a newline is never delayed.
    """

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._held = self._painted = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        painted = self._scrubber.paint(data, data if self._painted == self._held else self._painted + chunk)
        cut = self._scrubber.undecided(data)
        self._held, self._painted = data[cut:], painted[cut:]
        return painted[:cut]

    def finish(self) -> bytes:
        """Return the rest, once the body has ended properly. After a cut, drop the rest: it may be most of a key."""
        rest, self._held, self._painted = self._painted, b"", b""
        return rest


def _forms(key: str) -> Iterator[tuple[bytes, bytes]]:
    """Yield each spelling of a key, with what takes its place."""
    raw = key.encode()
    for text in _escaped(key):
        yield text.encode(), _BLANK * len(text.encode())
    for digits in (raw.hex(), raw.hex().upper()):
        yield digits.encode(), _BLANK.hex().encode() * len(raw)
    for offset in range(3):
        form, blank = (_base64_core(data, offset) for data in (raw, _BLANK * len(raw)))
        yield form, blank
        yield form.translate(_URL_SAFE), blank
        for escaped in (form.replace(b"/", b"\\/"), quote(form, safe="").encode()):
            if escaped != form:
                yield escaped, blank.ljust(len(escaped), b"A")


def _escaped(key: str) -> Iterator[str]:
    yield key
    yield html.escape(key)
    for encoded in (quote(key), quote(key, safe=""), quote_plus(key), "".join(f"%{byte:02X}" for byte in key.encode())):
        first, *rest = encoded.split("%")
        yield encoded
        yield "%".join([first, *(piece[:2].lower() + piece[2:] for piece in rest)])
    for quoted in (json.dumps(key)[1:-1], json.dumps(key, ensure_ascii=False)[1:-1]):
        yield quoted
        yield quoted.replace("/", "\\/")
        for special, digits in (("<>&", "04x"), ("<>&='", "04x"), ("<>&+'", "04X")):  # Go, Gson, .NET
            yield quoted.translate({ord(char): f"\\u{ord(char):{digits}}" for char in special})
    if key.isascii():
        yield from ("".join(f"\\u{ord(char):{digits}}" for char in key) for digits in ("04x", "04X"))


def _base64_core(raw: bytes, offset: int) -> bytes:
    """The characters that depend on ``raw`` alone, when ``offset`` bytes of a group of three come before it."""
    return base64.b64encode(bytes(offset) + raw)[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]
