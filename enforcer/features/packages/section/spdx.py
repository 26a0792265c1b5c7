"""SPDX licence expressions. ``packaging`` validates and spells them; this says whether one can be met."""

import re
from collections.abc import Callable, Iterator, Sequence

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

_MAX_LENGTH = 400
_OLD_GNU = re.compile(r"(?<![\w-])((?:[AL]?GPL|GFDL)-\d\.\d)(\+?)(?![\w-])")


def canonical(text: str) -> str:
    """Return an SPDX expression in its one spelling, or nothing. ``GPL-3.0`` becomes ``GPL-3.0-only``."""
    try:
        expression = canonicalize_license_expression(text) if len(text) <= _MAX_LENGTH else ""
    except InvalidLicenseExpression:
        return ""
    return _OLD_GNU.sub(lambda old: old[1] + ("-or-later" if old[2] else "-only"), expression).replace("+", "")


def conjunction(names: Sequence[str]) -> str:
    """Return the expression for licences that must all be met.

    A licence that has no identifier must not hide those that have.
    """
    known = [canonical(name) for name in names]
    if len(names) < 2 or not any(known):
        return " AND ".join(names)
    terms = dict.fromkeys(expression or "LicenseRef-non-standard" for expression in known)
    return " AND ".join(f"({term})" if " OR " in term else term for term in terms)


def single(text: str) -> str:
    if not (name := canonical(text)) or {"AND", "OR"} & set(name.split()):
        raise ValueError("expected one SPDX identifier, such as MIT or Apache-2.0")
    return name.strip("()")


def satisfied(expression: str, acceptable: Callable[[str], bool]) -> bool:
    """Whether a canonical expression can be met.

    ``acceptable`` is asked about ``MIT``, or ``GPL-2.0-only WITH an-exception``.
    """
    return _group(iter(re.findall(r"[()]|[^\s()]+(?: WITH [^\s()]+)?", expression)), acceptable)


def _group(words: Iterator[str], acceptable: Callable[[str], bool]) -> bool:
    choices = [True]  # AND binds tighter than OR
    for word in words:
        if word == ")":
            break
        if word == "OR":
            choices.append(True)
        elif word != "AND":
            choices[-1] &= _group(words, acceptable) if word == "(" else acceptable(word)
    return any(choices)
