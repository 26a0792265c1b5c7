"""Cover again what the host adds or replaces during a run. An editor that saves by renaming takes a mask away.

This runs in a process of its own, which has the capabilities over the sandbox's mounts that nothing inside keeps.
"""

import contextlib
import errno
import os
import select
import stat

from enforcer.core.base import paths
from enforcer.core.base.text import notice
from enforcer.core.broker.files.created_files import Ledger
from enforcer.core.linux import inotify, mount, process
from enforcer.core.plan.build import Plan
from enforcer.core.plan.scan import DIRECTORY, Cover
from enforcer.core.policy.files.rules import HIDE, PROTECT, WRITE
from enforcer.core.sandbox.scan.walk import Walk, kind_of
from enforcer.core.sandbox.setup.mounts import blank

_RESCAN_SECONDS = 1
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Masker:
    def __init__(
        self, plan: Plan, uid: int, user_namespace: int, mount_namespace: int, stage: int, ledger: int
    ) -> None:
        self._ledger = Ledger(ledger)
        plan.rules.leeway = self._ledger.leeway
        self._plan = plan
        self._stage = stage
        self._folders: dict[int, str] = {}
        self._known = {cover.path: cover for cover in plan.survey.covers if cover.key in (HIDE, PROTECT)}
        self._inotify: int | None = None
        with contextlib.suppress(OSError):
            self._inotify = inotify.create()
        process.setns(user_namespace, process.CLONE_NEWUSER)
        process.setns(mount_namespace, process.CLONE_NEWNS)  # our root is now the view's
        process.die_with_parent()
        public = frozenset(plan.survey.public)
        self._walks = {
            key: Walk(key, plan.policy.files.patterns[key], trees, uid, lambda _, path: path in public, self._watch)
            for key, trees in ((HIDE, plan.survey.reachable), (PROTECT, plan.survey.writable))
        }

    def run(self) -> None:
        """Until it is killed."""
        for folder in {paths.parent(path) for path in self._known}:
            self._watch(folder)
        self._examine("/")
        while self._inotify is not None:
            for watch, name in inotify.read(self._inotify):
                if watch in self._folders or watch == inotify.OVERFLOW:
                    self._examine(paths.child(self._folders[watch], name) if name else "/")
        notice("there are too few inotify watches, so files that the host adds are masked within a second instead")
        while True:
            self._examine("/")
            select.select([], [], [], _RESCAN_SECONDS)

    def _watch(self, folder: str) -> None:
        if self._inotify is not None and not paths.within_any(folder, ("/proc", "/sys")):
            try:
                self._folders[inotify.watch_arrivals(self._inotify, folder)] = folder
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass
            except OSError:
                self._inotify = None

    def _examine(self, path: str) -> None:
        found = [cover for walk in self._walks.values() for cover in walk.search(path).covers]
        if kind_of(path) == DIRECTORY:
            found += [cover for known, cover in self._known.items() if paths.within(known, path)]
        elif path in self._known:
            found.append(self._known[path])
        for cover in (cover for cover in found if not cover.lifted):
            try:
                with self._ledger.reading():
                    if self._is_due(cover):
                        self._cover(cover)
            except OSError as error:
                if error.errno not in _GONE:  # whatever took its place is reported in its turn
                    raise

    def _is_due(self, cover: Cover) -> bool:
        """What the run itself may have made must stay removable, and the broker guards it anyway."""
        if cover.path in self._known:
            return True
        rules, directory = self._plan.rules, cover.kind == DIRECTORY
        return bool(rules.denial(WRITE, cover.path, directory)) and not rules.is_scaffolding(cover.path, directory)

    def _cover(self, cover: Cover) -> None:
        target = mount.open_exactly(cover.path)
        try:
            mode = os.fstat(target).st_mode
            read_only = os.fstatvfs(target).f_flag & os.ST_RDONLY
            if stat.S_ISLNK(mode) or (read_only and (cover.key == PROTECT or not mode & 0o666)):
                return
            tree = blank(self._stage, stat.S_ISDIR(mode)) if cover.key == HIDE else mount.open_tree(target)
            try:
                sealed = cover.key == HIDE or _seal(tree)
                mount.move_mount(tree, target)
                if not sealed:
                    mount.remount(cover.path, mount.MOUNT_ATTR_RDONLY)
            finally:
                os.close(tree)
        except OSError as error:
            if error.errno != errno.EINVAL or _is_at(target, cover.path):  # a mount that was taken away gives EINVAL
                raise
        finally:
            os.close(target)


def _seal(tree: int) -> bool:
    """Make a detached tree read-only. False before Linux 5.12."""
    try:
        mount.mount_setattr(tree, mount.MOUNT_ATTR_RDONLY, recursive=True)
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        return False
    return True


def _is_at(fd: int, path: str) -> bool:
    return os.path.samestat(os.fstat(fd), os.lstat(path))
