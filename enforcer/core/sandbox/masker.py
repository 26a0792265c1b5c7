"""Restrict again what the host adds or replaces during a run. An editor that saves by renaming takes a mask away.

This runs in a process of its own, which has the capabilities over the sandbox's mounts that nothing inside keeps.

Invariants: the masker only adds masks and read-only mounts, and never removes any. It acts after a change, not before.
"""

import contextlib
import select

from enforcer.core.base import paths
from enforcer.core.base.text import notice
from enforcer.core.broker.created_files import CreatedFiles
from enforcer.core.linux import inotify, process
from enforcer.core.plan.model import Plan
from enforcer.core.plan.scan import DIRECTORY, Restriction
from enforcer.core.policy.files.rules import HIDE, PROTECT, WRITE
from enforcer.core.sandbox.scan.walk import Walk, kind_of
from enforcer.core.sandbox.setup.mounts import blank
from enforcer.core.sandbox.setup.remask import restrict

_RESCAN_SECONDS = 1


class Masker:
    """Watches the sandbox's view, and mounts over each restricted file that appears."""

    def __init__(
        self, plan: Plan, uid: int, user_namespace: int, mount_namespace: int, stage: int, created_files: int
    ) -> None:
        self._created_files = CreatedFiles(created_files)
        plan.rules.exemptions = self._created_files.exemptions
        self._plan = plan
        self._stage = stage
        self._directories: dict[int, str] = {}
        self._known = {
            restriction.path: restriction
            for restriction in plan.scan.restrictions
            if restriction.key in (HIDE, PROTECT)
        }
        self._inotify: int | None = None
        with contextlib.suppress(OSError):
            self._inotify = inotify.create()
        process.setns(user_namespace, process.CLONE_NEWUSER)
        process.setns(mount_namespace, process.CLONE_NEWNS)  # our root is now the view's
        process.die_with_parent()
        public = frozenset(plan.scan.public)
        self._walks = {
            key: Walk(key, plan.policy.files.patterns[key], trees, uid, lambda _, path: path in public, self._watch)
            for key, trees in ((HIDE, plan.scan.reachable), (PROTECT, plan.scan.writable))
        }

    def run(self) -> None:
        """Watch and mask until the process is killed."""
        for directory in {paths.parent(path) for path in self._known}:
            self._watch(directory)
        self._examine("/")
        while self._inotify is not None:
            for watch, name in inotify.read(self._inotify):
                if watch in self._directories or watch == inotify.OVERFLOW:
                    self._examine(paths.child(self._directories[watch], name) if name else "/")
        notice("there are too few inotify watches, so files that the host adds are masked within a second instead")
        while True:
            self._examine("/")
            select.select([], [], [], _RESCAN_SECONDS)

    def _watch(self, directory: str) -> None:
        if self._inotify is not None and not paths.within_any(directory, ("/proc", "/sys")):
            try:
                self._directories[inotify.watch_arrivals(self._inotify, directory)] = directory
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass
            except OSError:
                self._inotify = None

    def _examine(self, path: str) -> None:
        found = [restriction for walk in self._walks.values() for restriction in walk.search(path).restrictions]
        if kind_of(path) == DIRECTORY:
            found += [restriction for known, restriction in self._known.items() if paths.within(known, path)]
        elif path in self._known:
            found.append(self._known[path])
        for restriction in (restriction for restriction in found if not restriction.lifted):
            with self._created_files.reading():
                if self._is_due(restriction):
                    restrict(restriction, lambda directory: blank(self._stage, directory))

    def _is_due(self, restriction: Restriction) -> bool:
        """Return whether a restriction needs a mount.

        What the run itself may have made must stay removable, and the broker guards it anyway.
        """
        if restriction.path in self._known:
            return True
        rules, directory = self._plan.rules, restriction.kind == DIRECTORY
        return bool(rules.denial(WRITE, restriction.path, directory)) and not rules.is_scaffolding(
            restriction.path, directory
        )
