"""Resolve a path as a process in the sandbox would, from outside it."""

import errno
import os
import stat
from functools import cache
from typing import NamedTuple

from enforcer import paths
from enforcer.linux import mount, procfs

_DELETED = " (deleted)"


class Found(NamedTuple):
    """A file that an exec would reach."""

    asked: str  # absolute, as the caller spelled it; empty if that spelling says nothing about the file
    aliases: tuple[str, ...]  # symlinks that stood for it, in order
    resolved: str
    status: os.stat_result
    handle: str  # a path in the sandbox that opens it: not ``resolved`` when the file has no name

    @property
    def identity(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino


class Lookup:
    def __init__(self, root: int, pid: int, cwd: str) -> None:
        self.root = root
        self.cwd = cwd
        self._pid = pid
        self._nameless: dict[str, str] = {}

    def find(self, path: str) -> Found:
        """Raises the error that the exec itself would get, if there is no such file."""
        if not path:
            raise _missing()
        if not path.startswith("/"):
            path = f"{'/proc/thread-self/cwd' if self.cwd.endswith(_DELETED) else self.cwd}/{path}"
        return ("/." not in path and "//" not in path and self._plain_file(path)) or self._traced(path)

    def _plain_file(self, path: str) -> Found | None:
        """The usual case, which the kernel can resolve in one call: the path ends in a regular file."""
        if (fd := mount.open_within(self.root, path)) < 0:
            return None
        try:
            status = os.fstat(fd)
            resolved = os.readlink(str(fd), dir_fd=_own_descriptors())
        finally:
            os.close(fd)
        plain = stat.S_ISREG(status.st_mode) and not resolved.endswith(_DELETED)
        return Found(path, (), resolved, status, resolved) if plain else None

    def _traced(self, path: str) -> Found:
        trace = paths.trace(path, self._read_link)
        nameless = self._nameless.get(trace.path)
        status = os.stat("." + trace.path, dir_fd=self.root, follow_symlinks=nameless is not None)
        aliases = trace.aliases
        if "/." in path or "//" in path:
            path = "" if ".." in paths.parts(path) else "/" + "/".join(paths.parts(path))
        if any(link.startswith("/proc/") for link in trace.links):
            path, aliases = "", tuple(link for link in aliases if not link.startswith(("/proc/", "/dev/")))
        return Found(path, aliases, nameless or trace.path, status, trace.path)

    def changed_at(self, path: str) -> int:
        return os.lstat("." + path, dir_fd=self.root).st_ctime_ns

    def open(self, found: Found) -> int:
        """For reading. The sandbox may have swapped the file since, so make sure that it is the same."""
        pointer = os.open("." + found.handle, os.O_PATH, dir_fd=self.root)
        try:
            if not os.path.samestat(os.fstat(pointer), found.status):
                raise OSError(errno.ESTALE, "the file changed while it was being judged")
            return os.open(f"/proc/self/fd/{pointer}", os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.close(pointer)

    def _read_link(self, path: str) -> str | None:
        if path in ("/proc/self", "/proc/thread-self"):
            process, thread = procfs.innermost_ids(self._pid)
            return f"{process}" if path == "/proc/self" else f"{process}/task/{thread}"
        try:
            target = os.readlink("." + path, dir_fd=self.root)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return None
        return self._magic_link(path, target) if path.startswith("/proc/") else target

    def _magic_link(self, path: str, target: str) -> str | None:
        """A link in /proc leads to its file whatever its text says: the file may be deleted, or never named."""
        status = os.stat("." + path, dir_fd=self.root)
        try:
            if not target.startswith("/") or os.path.samestat(status, os.lstat("." + target, dir_fd=self.root)):
                return target
        except OSError:
            pass
        if stat.S_ISDIR(status.st_mode):
            raise _missing()
        self._nameless[path] = target if target.endswith(_DELETED) else target + _DELETED
        return None


@cache
def _own_descriptors() -> int:
    return os.open("/proc/self/fd", os.O_PATH)


def _missing() -> OSError:
    return OSError(errno.ENOENT, os.strerror(errno.ENOENT))
