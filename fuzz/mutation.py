"""Changes that keep JSON, TOML and YAML well-formed, which changes to single bytes seldom do."""

import random
import re
from collections.abc import Callable, Sequence

_VALUE = re.compile(rb'"(?:[^"\\\n]|\\.)*"|\'[^\'\n]*\'|\b(?:\d+|true|false|null)\b')
_GROUP = re.compile(rb"\[[^\[\]]*\]|\{[^{}]*\}")
_ODD = (
    *rb'"" 0 -1 1.5 1e999 NaN nan true false null [] {} [[]] [{}] [1] [""] {"a":1} {a=1} 1979-05-27'.split(),
    *rb'"\u0000" "\ud800" "\udc80" "\u001b[2J" "\n" "\u00b2" "\u0130" "*" "/" ".." "~" "${" "${HOME}" "[" "\\"'.split(),
    *(b"9" * 20, b"9" * 400, b'"%s"' % (b"a" * 300), b"[" * 400 + b"]" * 400, b"[" * 1100),
)
_SYNTAX = (*r"/ * ** ? [ ] { } , . .. : :// @ # $ ${ ~ ! % - _ = ( ) + | < > \\ \n ² ß".encode().split(), b" ")


def mutate(data: bytes, seeds: Sequence[bytes], rng: random.Random, bytewise: Callable[[bytes], bytes]) -> bytes:
    other, way = rng.choice(seeds), rng.randrange(10)
    spans = [found.span() for found in (_GROUP if way == 0 else _VALUE).finditer(data)]
    if way == 1 and b"\n" in other:
        lines = data.split(b"\n")
        lines.insert(rng.randint(0, len(lines)), rng.choice(other.split(b"\n")))
        return b"\n".join(lines)
    if way > 5 or not spans:
        return bytewise(data)
    start, end = rng.choice(spans)
    if way == 2:
        return data[:start] + rng.choice(_VALUE.findall(other) or _ODD) + data[end:]
    if way in (3, 4):
        at = rng.randint(start + 1, max(start + 1, end - 1))
        return data[:at] + rng.choice(_SYNTAX) + data[at:]
    return data[:start] + rng.choice(_ODD) + data[end:]
