"""What a run has made for itself, and the profiles' searches for names therefore leave to it.

A repository may track ``.vscode`` or ``.npmrc``, and git must be able to check those out. Git's own files, and every
pattern of the user's, hold regardless.
"""

import os
from collections.abc import Callable, Iterable

from enforcer.core.base import paths
from enforcer.core.policy.files.rules import HIDE, PROTECT
from enforcer.core.startup.light import NamedTuple


class Checkout(NamedTuple):
    """A directory that was given a ``.git`` during the run."""

    fresh: bool  # it was empty then, so it is no directory that the user's tools already work in
    hooks: tuple[str, ...]  # relative to it, the directories from which git would run hooks
    main: str  # for a linked worktree, the checkout whose config it shares


class Exemptions:
    """The files and checkouts that a run has made, which the profiles' searches for names do not restrict."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self.checkouts: dict[str, Checkout] = {}
        self.used: dict[str, str] = {}  # for each fresh checkout, the last protected name that it was spared
        self._hooks: dict[str, str] = {}  # each directory of hooks, and the main checkout's counterpart if there is one
        self._is_own = is_own

    def set(self, checkouts: Iterable[tuple[str, Checkout]]) -> None:
        self.checkouts = dict(checkouts)
        self._hooks = {
            os.path.normpath(f"{root}/{directory}"): checkout.main and os.path.normpath(f"{checkout.main}/{directory}")
            for root, checkout in self.checkouts.items()
            for directory in checkout.hooks
        }

    def lifts(self, key: str, path: str) -> bool:
        """Whether a path is exempt from the profiles' searches under ``key``. Record the use of a fresh checkout."""
        if key == HIDE:
            return self._is_own(path)
        root = self.fresh_root(path) if key == PROTECT and not self.hooks_directory(path) else None
        if root:
            self.used[root] = path
        return root is not None

    def fresh_root(self, path: str) -> str | None:
        """Return the nearest fresh checkout above a path."""
        above = paths.lineage(paths.parent(path))
        return next((root for root in above if root in self.checkouts and self.checkouts[root].fresh), None)

    @property
    def hooks_directories(self) -> Iterable[str]:
        return self._hooks

    def hooks_directory(self, path: str) -> str | None:
        return paths.nearest(path, self._hooks)

    def leads_to_hooks(self, path: str) -> bool:
        return any(paths.within(directory, path) for directory in self._hooks)

    def counterpart(self, path: str) -> str | None:
        """Return the file in the main checkout that a worktree's hook stands for."""
        directory = self.hooks_directory(path)
        return self._hooks[directory] + path[len(directory) :] if directory and self._hooks[directory] else None

    def marks_below(self, directory: str) -> bool:
        """Whether a directory is or holds a checkout, or holds hooks."""
        marked = (*self.checkouts, *self._hooks)
        return any(paths.within(path, directory) for path in marked) or bool(self.hooks_directory(directory))

    def around(self, *directories: str) -> list[tuple[str, bool | None]]:
        """Return the checkouts, with whether each is fresh, and the hooks that lie above or below some directories."""
        marks: list[tuple[str, bool | None]] = [(root, each.fresh) for root, each in sorted(self.checkouts.items())]
        marks += [(directory, None) for directory in sorted(self._hooks)]
        above = paths.lineages(directories)
        return [mark for mark in marks if mark[0] in above or paths.within_any(mark[0], directories)]
