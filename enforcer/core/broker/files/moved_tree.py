"""Find the files whose verdict may change when a directory is renamed, a slice at a time.

Invariants: a name is passed over only if ``NameRules`` says that the move cannot be denied for it. A directory that
cannot be listed fails the rename, unless it has been removed.
"""

import itertools
import os
from collections.abc import Iterable, Iterator

from enforcer.core.base import paths
from enforcer.core.plan.files.name_rules import NameRules
from enforcer.core.plan.scan import DIRECTORY, LINK, REGULAR

Moved = tuple[str, str, str]  # a file's old path, its new path and its kind

# A step is one verdict, or one batch of a listing. A slice takes a millisecond or two.
_STEPS_PER_SLICE = 64
_NAMES_PER_BATCH = 64


class MovedTree:
    """A search below the directories that one rename moves."""

    def __init__(self, names: NameRules, moves: Iterable[tuple[str, str]], basis: object) -> None:
        """``basis`` is all that the verdicts so far rest on. If that changes, the search must start again."""
        self.basis = basis
        self.finished = False
        self._steps = itertools.chain.from_iterable([_search(names, old, new) for old, new in moves])

    def next_slice(self) -> list[Moved]:
        """Return the next files that need a verdict."""
        steps = list(itertools.islice(self._steps, _STEPS_PER_SLICE))
        self.finished = len(steps) < _STEPS_PER_SLICE
        return [moved for moved in steps if moved]


class _Level:
    """Which names matter in a directory. Subdirectories whose own names do not matter all share the level below."""

    def __init__(self, names: NameRules, old: str, new: str) -> None:
        self.alike = names.alike_below(old, new)
        self.matters = None if self.alike else names.names_that_matter(old, new)
        self.below: _Level | None = None


def _search(names: NameRules, old: str, new: str) -> Iterator[Moved | None]:
    pending = [(old, new, _Level(names, old, new))]
    while pending:
        old, new, level = pending.pop()
        if level.alike:
            continue
        for batch in _batches(old):
            yield None
            for entry in batch:
                if level.matters is None or level.matters(entry.name):
                    kind = LINK if entry.is_symlink() else DIRECTORY if entry.is_dir() else REGULAR
                    moved = paths.child(new, entry.name)
                    yield entry.path, moved, kind
                    if kind == DIRECTORY:
                        pending.append((entry.path, moved, _Level(names, entry.path, moved)))
                elif entry.is_dir(follow_symlinks=False):
                    moved = paths.child(new, entry.name)
                    level.below = level.below or _Level(names, entry.path, moved)
                    pending.append((entry.path, moved, level.below))


def _batches(directory: str) -> "Iterator[list[os.DirEntry[str]]]":
    """Yield a directory's entries a few at a time, and at least one batch."""
    try:
        entries = os.scandir(directory)
    except FileNotFoundError:  # removals are not postponed
        return
    with entries:
        while len(batch := list(itertools.islice(entries, _NAMES_PER_BATCH))) == _NAMES_PER_BATCH:
            yield batch
        yield batch
