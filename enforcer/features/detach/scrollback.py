"""The latest output of a detached run.

- At most MAX_BYTES are kept.
- A replay leaves out the known sequences that query a terminal or write its clipboard.
"""

import re

from enforcer.core.base.text import printable

MAX_BYTES = 256 << 10

# Played again, these would have the terminal type its answers at the command, or overwrite the clipboard.
_QUESTIONS = re.compile(
    rb"\x1b\[(?:[?>=]?[\d;]{0,16}(?:[cnt]|\$p)|\?u|>0?q)"
    rb"|\x1b\](?:52;[^\x07\x1b]*|[\d;]{1,16}\?)(?:\x07|\x1b\\)"
    rb"|\x1bP[$+]q[^\x1b]*\x1b\\"
)
_SEQUENCES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()].|[=>78])")


class Scrollback:
    """A bounded buffer of a terminal's output."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._cut = False

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > MAX_BYTES:
            del self._kept[:-MAX_BYTES]
            self._cut = True

    def replay(self) -> bytes:
        """Return the kept output, for a new viewer's terminal."""
        start = self._kept.find(b"\n", 0, 4096) + 1 if self._cut else 0  # not in the middle of a sequence
        return _QUESTIONS.sub(b"", bytes(self._kept[start:]))

    def text(self) -> str:
        """Return the kept output as plain text, with no control character but the newline."""
        plain = _SEQUENCES.sub("", self.replay().decode(errors="surrogateescape"))
        lines = (line.rstrip("\r").rpartition("\r")[2].expandtabs() for line in plain.split("\n"))
        return "\n".join(map(printable, lines))
