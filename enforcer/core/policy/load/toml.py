"""Read TOML that anyone may have written."""

import re
import tomllib
from typing import Any

_MAX_KEY_PARTS = 64  # tomllib takes quadratic time and memory for a dotted key
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_LONG_KEY = rf"(?m)(?:^|[\[{{,])[ \t]*+(?:{_PART}){{{_MAX_KEY_PARTS}}}"


def loads(text: str) -> dict[str, Any]:
    """Parse TOML.

    Raise ValueError if it is invalid or a key has too many parts, or RecursionError if nested too deeply.
    """
    if any(line.count(".") >= _MAX_KEY_PARTS for line in text.split("\n")) and (found := re.search(_LONG_KEY, text)):
        line = text.count("\n", 0, found.end()) + 1
        raise ValueError(f"a key may have at most {_MAX_KEY_PARTS} parts (at line {line}, column 1)")
    return tomllib.loads(text)
