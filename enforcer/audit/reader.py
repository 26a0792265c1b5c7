"""Read a log a line at a time. A line may be torn or damaged, and a field may hold anything."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from enforcer.errors import EnforcerError

Event = dict[str, Any]

MAX_LINE = 48 << 20  # the largest argv that Linux takes, every byte of it escaped

_START = b'{"v":'
_decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode


def parse(line: bytes) -> Event | None:
    try:
        text = line.decode(errors="replace").strip("\ufeff\0 \t\r\n")
        found, end = _decode(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) and end == len(text) else None


class Reader:
    """Iterating gives the events that have been written since the last time."""

    def __init__(self, path: str) -> None:
        try:
            self._file: BinaryIO = open(path, "rb", buffering=1 << 16)  # noqa: SIM115
        except OSError as error:
            raise EnforcerError(f"cannot read the audit log {path}: {error.strerror}") from None
        self.damaged = 0  # lines left out
        self.torn = False  # the last line is incomplete
        self._overlong = False

    def __iter__(self) -> Iterator[Event]:
        self.torn = False
        while line := self._file.readline(MAX_LINE):
            whole = line.endswith(b"\n")
            if self._overlong or (not whole and len(line) == MAX_LINE):
                self.damaged += not self._overlong
                self._overlong = not whole
            elif (event := parse(line)) and "event" in event:
                yield event
            elif not whole:
                self._file.seek(-len(line), 1)  # the rest may yet come
                self.torn = True
                return
            elif line.strip():
                self.damaged += 1
                # A run that was killed in the middle of a line, beside one that went on.
                if (start := line.rfind(_START)) > 0 and (event := parse(line[start:])) and "event" in event:
                    yield event

    def close(self) -> None:
        self._file.close()

    def notes(self) -> list[str]:
        damaged = [f"{self.damaged} damaged line{'s' * (self.damaged > 1)} of the log left out"] * bool(self.damaged)
        return damaged + ["the log's last line is incomplete, and left out"] * self.torn


def text(event: Event, key: str) -> str:
    value = event.get(key)
    return value if isinstance(value, str) else ""


def number(event: Event, key: str) -> float:
    value = event.get(key, 0)
    return value if type(value) in (int, float) and 0 <= value < 1e15 else 0


def moment(event: Event, key: str = "ts") -> float:
    """0 unless it is a time that a calendar can show."""
    return seconds if (seconds := number(event, key)) < 1e11 else 0


def words(event: Event, key: str) -> list[str]:
    value = event.get(key)
    return list(map(str, value[:256])) if isinstance(value, list) else []
