"""Parse durations and sizes, in one grammar for policies, options and imported files.

Case and spaces around a number do not matter. A result is finite and not negative; its range is the caller's to check.
"""

from itertools import groupby

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "i", "ib")
}
_INFINITY = float("inf")


def parse_duration(text: str) -> float:
    """Return the seconds in ``90``, ``500ms``, ``1.5h`` or ``1h30m``. Raise ValueError for anything else."""
    match _terms(text):
        case [(number, "")]:
            return _finite(number)
        case terms if terms and all(unit in _SECONDS for _, unit in terms):
            return _finite(sum(number * _SECONDS[unit] for number, unit in terms))
    raise ValueError("expected a duration such as 90s, 1.5h or 1h30m")


def parse_size(text: str) -> int:
    """Return the bytes in ``4096``, ``2G``, ``5 GB`` or ``1.5GiB``, in powers of 1024. Raise ValueError otherwise."""
    match _terms(text):
        case [(number, unit)] if unit in _BYTES:
            return int(_finite(number * _BYTES[unit]))
    raise ValueError("expected a size such as 500MB or 5GB")


def _terms(text: str) -> list[tuple[float, str]]:
    """Split text into numbers, each with the letters after it. Return nothing if a number is malformed or negative."""
    runs = ["".join(run) for _, run in groupby(text.strip().lower(), _is_unit_letter)]
    try:
        terms = [(float(number), unit) for number, unit in zip(runs[::2], [*runs[1::2], ""], strict=False)]
    except ValueError:
        return []
    return terms if all(number >= 0 for number, _ in terms) else []


def _is_unit_letter(char: str) -> bool:
    return char.isalpha() and char != "e"  # no unit has an e, and a TOML float may: 1e-3


def _finite(amount: float) -> float:
    if not amount < _INFINITY:
        raise ValueError("expected a finite number")
    return amount
