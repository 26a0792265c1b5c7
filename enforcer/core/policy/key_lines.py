"""Find the line of a key in TOML that is known to parse. tomllib keeps no positions."""

import re
from collections import Counter

_HEADER = re.compile(r"\s*(\[\[?)([\w\s.\"'-]+)\]\]?\s*(?:#.*)?$")
_KEY = re.compile(r"""\s*((?:[\w-]+|"[^"]*"|'[^']*')(?:\s*\.\s*(?:[\w-]+|"[^"]*"|'[^']*'))*)\s*=""")


def line_of(text: str, address: tuple[str | int, ...], value: object = None) -> int:
    """Return the line that sets ``address``, or the nearest table above it; within a list, the line of ``value``."""
    lines = text.split("\n")
    table: tuple[str | int, ...] = ()
    arrays: Counter[tuple[str, ...]] = Counter()
    best, best_depth = 0, 0
    for index, line in enumerate(lines):
        if header := _HEADER.match(line):
            names = _split(header[2])
            arrays[names] += 1
            here = table = (*names, arrays[names] - 1) if header[1] == "[[" else names
        elif key := _KEY.match(line):
            here = (*table, *_split(key[1]))
        else:
            continue
        depth = min(len(here), len(address))
        if depth > best_depth and here[:depth] == address[:depth]:
            best, best_depth = index, depth
    return _line_of_item(lines, best, value) + 1


def _split(dotted: str) -> tuple[str, ...]:
    return tuple(name.strip().strip("\"'") for name in dotted.split("."))


def _line_of_item(lines: list[str], start: int, value: object) -> int:
    spellings = (f'"{value}"', f"'{value}'") if isinstance(value, str) else (str(value),)
    for index in range(start, len(lines) if value is not None else 0):
        line = lines[index]
        if index > start and (_HEADER.match(line) or _KEY.match(line)):
            break
        if not line.lstrip().startswith("#") and any(spelling in line for spelling in spellings):
            return index
    return start
