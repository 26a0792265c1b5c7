"""A change to one file, as a unified diff."""

import difflib
from collections.abc import Iterator

from enforcer.features.recovery.checkpoints.compare import Change
from enforcer.features.recovery.checkpoints.objects import Objects
from enforcer.features.recovery.fs.entries import FILE, LINK, TreeEntry

_MAX_BYTES = 256 << 10
_MAX_LINES = 5000  # difflib is quadratic at worst


def unified(objects: Objects, change: Change) -> Iterator[str]:
    """Yield a change as the lines of a diff. They are the sandbox's, so the caller must make them printable."""
    old, new = change.old, change.new
    if old and new and old.kind == new.kind and old.mode != new.mode:
        yield f"mode {old.mode:o} -> {new.mode:o}"
    before, after = _lines(objects, old), _lines(objects, new)
    if before is not None and after is not None:
        yield from difflib.unified_diff(before, after, f"a/{change.place}", f"b/{change.place}", lineterm="")
    elif not (old and new and old.ref == new.ref):
        yield "(binary, or too long to show)"


def _lines(objects: Objects, entry: TreeEntry | None) -> list[str] | None:
    if entry is None or entry.kind != FILE:
        return [f"-> {entry.ref}"] if entry and entry.kind == LINK else []
    if entry.size > _MAX_BYTES or b"\0" in (data := objects.read(entry.ref)) or data.count(b"\n") > _MAX_LINES:
        return None
    *lines, last = data.decode(errors="surrogateescape").split("\n")
    return [*lines, f"{last} (no newline at the end)"] if last else lines
