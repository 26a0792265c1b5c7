"""The ``[limits]`` section."""

from collections.abc import Mapping, Sequence

from enforcer.core.policy.load.table import Source, Table, last, sections
from enforcer.core.startup.light import NamedTuple

_BYTES = {prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "ib")}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Limits(NamedTuple):
    """0 means no limit."""

    memory: int = 0  # bytes
    pids: int = 0  # processes and threads
    cpu: float = 0  # cores
    timeout: float = 0  # seconds


def read_limits(sources: Sequence[Source]) -> Limits:
    tables = sections(sources, "limits", Limits._fields)

    def quantity(key: str, units: Mapping[str, float], low: float, high: float, example: str) -> float:
        return last((_quantity(table, key, units, low, high, example) for table in tables), 0)

    return Limits(
        memory=int(quantity("memory", _BYTES, 16 << 20, 1 << 60, 'a size of at least 16 MiB, such as "2G"')),
        pids=last((table.number("pids", 1, 4_000_000) for table in tables), 0),
        cpu=quantity("cpu", {"%": 0.01}, 0.01, 100_000, 'a number of cores, such as 1.5 or "150%"'),
        timeout=last((seconds(table, "timeout") for table in tables), 0),
    )


def seconds(table: Table, key: str) -> float | None:
    return _quantity(table, key, _SECONDS, 0.001, 20 * 86400, 'a time of up to 20 days, such as "30m"')


def size(table: Table, key: str) -> float | None:
    return _quantity(table, key, _BYTES, 1, 1 << 60, 'a size, such as "5GB"')


def _quantity(
    table: Table, key: str, units: Mapping[str, float], low: float, high: float, example: str
) -> float | None:
    if (value := table.data.get(key)) is None:
        return None
    text = str(value).lower()
    number = text.rstrip("abcdefghijklmnopqrstuvwxyz%")
    try:
        amount = float(number) * (units[text[len(number) :]] if number != text else 1)
    except (KeyError, ValueError):
        amount = 0
    if not low <= amount <= high:
        raise table.error(key, f"expected {example}", value)
    return amount
