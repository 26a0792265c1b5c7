"""Show on standard error that long work is moving."""

import contextlib
import os
import time

from enforcer.core.base.text import notice

_TIMEOUT = 1.0  # seconds before the first line
_ON_TERMINAL, _IN_LOG = 0.2, 5.0  # and between lines


class Progress:
    def __init__(self, shown: bool = True) -> None:
        self._due = time.monotonic() + _TIMEOUT if shown else float("inf")
        self._doing, self._count, self._drawn = "", 0, False

    def step(self, doing: str, count: int = 1) -> None:
        self._count = count + self._count * (doing == self._doing)
        self._doing = doing
        if (now := time.monotonic()) < self._due:
            return
        self._drawn = os.isatty(2)
        self._due = now + (_ON_TERMINAL if self._drawn else _IN_LOG)
        if self._drawn:
            _draw(f"enforcer: {doing}: {self._count:,} files")
        else:
            notice(f"{doing}: {self._count:,} files")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            _draw("")


def _draw(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"\r\x1b[K{line}".encode())
