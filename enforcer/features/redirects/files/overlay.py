"""Redirected files as the sandbox sees them: each one's copy in the scratch directory if it has one, else the original.

The sandbox can write to that directory, so no symlink is followed on the way into it, and each name made is evaluated.
"""

import errno
import os
import stat
from typing import NamedTuple

from enforcer.core.base import paths
from enforcer.core.broker.caller import Caller, failure
from enforcer.core.broker.protocol import CallDeniedError
from enforcer.core.linux import mount
from enforcer.core.plan.files.name_rules import NameRules
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.plan.scan import DIRECTORY, LINK, REGULAR
from enforcer.core.policy.files.redirects import FileRedirect
from enforcer.core.policy.files.rules import HIDE, PROTECT, READ

_DIRECTORY = os.O_PATH | os.O_DIRECTORY


class OverlayPath(NamedTuple):
    """A redirected path."""

    rule: FileRedirect
    path: str
    copy: str
    copied: os.stat_result | None
    original: os.stat_result | None  # None too once the run has removed it

    @property
    def status(self) -> os.stat_result | None:
        return self.copied or self.original


def is_directory(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def status_of(path: str) -> os.stat_result | None:
    try:
        fd = mount.pin_at(mount.AT_FDCWD, path)
    except OSError:
        return None
    try:
        return os.fstat(fd)
    finally:
        os.close(fd)


class Overlay:
    """The view of a run's redirected files, and the making of their copies."""

    def __init__(self, rules: PathRules) -> None:
        assert rules.redirects
        self.redirects = rules.redirects
        self.removed: set[str] = set()  # originals that are out of sight for the rest of the run
        self._rules = rules
        self._names = NameRules(rules)

    def place(self, path: str) -> OverlayPath | None:
        """Return a path's redirect, or None. A hidden or protected path is evaluated as if there were no redirect."""
        if (rule := self.redirects.match(path)) is None:
            return None
        copy = rule.copy_of(path)
        place = OverlayPath(
            rule, path, copy, status_of(copy), None if paths.nearest(path, self.removed) else status_of(path)
        )
        return (
            None
            if any(self._rules.restriction(key, path, is_directory(place.status)) for key in (HIDE, PROTECT))
            else place
        )

    def current(self, place: OverlayPath) -> str:
        """Return the path that stands for a redirected file now: its copy or its original.

        A directory that exists on both sides is the original, whose listing gains the copies.
        """
        if place.original is None:
            return place.copy
        shared = is_directory(place.copied) and is_directory(place.original) and not self._unreadable(place)
        return place.copy if place.copied and not shared else place.path

    def seen(self, path: str) -> str:
        place = self.place(path)
        return self.current(place) if place else path

    def make_way(self, caller: Caller, place: OverlayPath) -> int:
        """Open the directory that is to hold a copy, creating it if the original's directory exists."""
        above = self.seen(paths.parent(place.path))
        if not is_directory(status := status_of(above)):
            raise failure(errno.ENOTDIR if status else errno.ENOENT)
        return self._directory(caller, paths.parent(place.copy))

    def copy_up(self, caller: Caller, place: OverlayPath, content: bool = True) -> None:
        """Give an original its copy. What may not be read is not copied: its copy starts empty."""
        if place.copied or not (original := place.original):
            return
        if is_directory(original):
            self._directory(caller, place.copy)
            return
        directory, name, link = self.make_way(caller, place), paths.base(place.copy), stat.S_ISLNK(original.st_mode)
        self.evaluate(caller, place.copy, LINK if link else REGULAR)
        if link:
            os.symlink(os.readlink(place.path), name, dir_fd=directory)
            return
        if not stat.S_ISREG(original.st_mode):
            raise failure(errno.EACCES)
        source = -1
        if content and not self._unreadable(place):
            source = caller.hold(mount.open_at(mount.AT_FDCWD, place.path, os.O_RDONLY | os.O_NONBLOCK))
        target = caller.hold(mount.open_at(directory, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            while source >= 0 and os.sendfile(target, source, None, 1 << 30):
                pass
            mode = original.st_mode & 0o777
            os.fchmod(target, mode if original.st_uid == os.geteuid() else mode | 0o600)
            os.utime(target, ns=(original.st_atime_ns, original.st_mtime_ns))
        except OSError:
            os.unlink(name, dir_fd=directory)  # half a copy would pass for the file
            raise

    def require_readable(self, caller: Caller, place: OverlayPath) -> None:
        """Deny an act that should keep an original's content, if the original may not be read."""
        if not place.copied and (denial := self._rules.denial(READ, place.path, is_directory(place.original))):
            raise CallDeniedError(caller.request.op, place.path, denial, errno.EACCES)

    def evaluate(self, caller: Caller, path: str, kind: str) -> None:
        caller.before_changing(path)
        if denial := self._names.arrival_denial(path, kind):
            raise CallDeniedError(caller.request.op, path, denial, errno.EACCES)

    def entries(self, caller: Caller, directory: str) -> dict[str, tuple[int, int]]:
        """Return the inode number and file type of each name in a directory that is itself no copy."""
        found = _scan(caller, directory) if not paths.nearest(directory, self.removed) else {}
        if self.removed:
            found = {name: entry for name, entry in found.items() if paths.child(directory, name) not in self.removed}
        for rule in self.redirects.below(directory):
            mirror = rule.copy_of(directory)
            if is_directory(status_of(mirror)) and not self._rules.denial(READ, mirror, True):
                for name, entry in _scan(caller, mirror).items():
                    if (place := self.place(paths.child(directory, name))) and place.rule is rule:
                        found[name] = entry
        return found

    def _unreadable(self, place: OverlayPath) -> bool:
        return self._rules.denial(READ, place.path, is_directory(place.original)) is not None

    def _directory(self, caller: Caller, path: str) -> int:
        try:
            return caller.hold(mount.open_at(mount.AT_FDCWD, path, _DIRECTORY))
        except FileNotFoundError:
            above = self._directory(caller, paths.parent(path))
        self.evaluate(caller, path, DIRECTORY)
        umask = os.umask(0o077)  # originals may owe their privacy to the directories around them
        try:
            os.mkdir(paths.base(path), dir_fd=above)
        finally:
            os.umask(umask)
        return caller.hold(mount.open_at(above, paths.base(path), _DIRECTORY))


def _scan(caller: Caller, directory: str) -> dict[str, tuple[int, int]]:
    with os.scandir(caller.hold(mount.open_at(mount.AT_FDCWD, directory, os.O_RDONLY | os.O_DIRECTORY))) as entries:
        return {entry.name: (entry.inode(), _kind(entry)) for entry in entries}


def _kind(entry: os.DirEntry[str]) -> int:
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0
