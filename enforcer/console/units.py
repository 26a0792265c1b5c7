"""Ages and sizes, as options take them."""

import argparse
import re

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def age(text: str) -> int:
    """In seconds."""
    if not re.fullmatch(r"0|([0-9]{1,9}[smhdw])+", text):
        raise argparse.ArgumentTypeError("expected an age such as 90m, 12h or 30d")
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)([a-z])", text))


def size(text: str) -> int:
    """In bytes."""
    if not (found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([kmgt])i?)?b?", text.lower())):
        raise argparse.ArgumentTypeError("expected a size such as 500MB or 5GB")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))
