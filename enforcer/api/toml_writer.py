"""Write TOML. Whatever a string holds, it comes out printable."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_SHORT_LIST, _PACKED_WIDTH = 90, 118


class Remark(NamedTuple):
    """An item of a list that is shown as a comment."""

    text: str
    label: str


class Regex(NamedTuple):
    """A regular expression, which reads better with single backslashes."""

    text: str


def toml_table(header: str, keys: Mapping[str, Any], packed: bool = False) -> str:
    """Return a table as TOML. ``packed`` fills the lines of a long list, which otherwise has a line for each item."""
    lines = [header]
    for key, value in keys.items():
        lines += _packed(key, value) if packed and isinstance(value, list) else [f"{key} = {toml_value(value)}"]
    return "\n".join(lines)


def toml_value(value: object) -> str:
    if isinstance(value, Remark):
        return f"# {value.label}: {toml_value(value.text)}"
    if isinstance(value, Regex):
        return f"'{value.text}'" if value.text.isprintable() and "'" not in value.text else toml_value(value.text)
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml_value(key)} = {toml_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        items = [toml_value(item) for item in value]
        short = f"[{', '.join(items)}]"
        if len(short) <= _SHORT_LIST and not any(isinstance(item, Remark) for item in value):
            return short
        return "[\n" + "".join(f"  {item},\n" for item in items) + "]"
    # JSON's scalars are TOML's, but for the escapes of characters beyond 16 bits.
    text = json.dumps(value, ensure_ascii=False, default=str)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _packed(key: str, values: Iterable[object]) -> list[str]:
    items = list(map(toml_value, values))
    if len(line := f"{key} = [{', '.join(items)}]") <= _PACKED_WIDTH:
        return [line]
    rows: list[str] = []
    for item in items:
        if rows and len(rows[-1]) + len(item) + 2 <= _PACKED_WIDTH:
            rows[-1] += f" {item},"
        else:
            rows.append(f"  {item},")
    return [f"{key} = [", *rows, "]"]
