"""Other tools' paths as our globs, and what can be said of two globs without knowing the disk.

``contains`` is true only when that is certain, and ``may_overlap`` is false only when that is.
"""

import re
from collections.abc import Callable

from enforcer.core.base import paths
from enforcer.core.policy.match import globs

_WINDOWS = re.compile(r"^[A-Za-z]:|^\\\\|%\w+%|\\[\w*.]|\$\{(?:USERPROFILE|(?:LOCAL)?APPDATA|SYSTEMROOT|WINDIR)\}")
_VARIABLE = re.compile(r"\$\{\w+\}")


def is_for_windows(path: str) -> bool:
    return bool(_WINDOWS.search(path)) and not path.startswith("/")


def anchored(glob: str) -> str:
    """Return the glob with its start spelled out, so that no first character is taken for syntax."""
    if glob == "~" or glob.startswith("~/"):
        glob = "${HOME}" + glob[1:]
    elif not glob.startswith(("/", "${")):
        glob = "${WORKSPACE}/" + glob
    return ("/" if glob.startswith("/") else "") + "/".join(paths.parts(glob))


def literal(path: str) -> str:
    """Return the glob for a path from a tool that knows no wildcards or variables."""
    return anchored(globs.quote(path))


def _fixed(glob: str) -> tuple[list[str], list[str]]:
    """The components before the first wildcard, led by "" for the root or by a variable; and the rest."""
    first, *parts = glob.rstrip("/").split("/")
    if first and not _VARIABLE.fullmatch(first):
        return [first + "?"], ["**", "?"]  # it could be anywhere, and holds nothing for certain
    count = next((index for index, part in enumerate(parts) if re.search(r"[*?[{\\]", part)), len(parts))
    return [first, *parts[:count]], parts[count:]


def resolved(glob: str, resolve: Callable[[str], str]) -> str:
    fixed, rest = _fixed(glob)
    return glob if fixed[0] else "/".join([resolve("/".join(fixed) or "/").rstrip("/"), *rest]) or "/"


def is_literal(glob: str) -> bool:
    return not _fixed(glob)[1]


def is_tree(glob: str) -> bool:
    return _fixed(glob)[1] == ["**"]


def alone(glob: str) -> str:
    """Return a glob for a literal path without its subtree, which we would include; or nothing if there is none."""
    return f"{glob[:-1]}[{glob[-1]}]" if glob[-1].isalnum() else ""


def contains(outer: str, inner: str) -> bool:
    """Whether ``outer`` is certain to match all that ``inner`` does. As in most tools, ``a/**`` does not hold ``a``."""
    above, below = _fixed(outer)[0], _fixed(inner)[0]
    deeper = below[: len(above)] == above and (len(below) > len(above) or not is_literal(inner))
    return outer in (inner, "/**") or (is_tree(outer) and deeper)


def may_overlap(one: str, other: str) -> bool:
    (first, first_rest), (second, second_rest) = _fixed(one), _fixed(other)
    if first[0] != second[0]:
        return True
    if any(a != b for a, b in zip(first, second, strict=False)):
        return False
    return len(first) == len(second) or bool(first_rest if len(first) < len(second) else second_rest)
