"""What the protected files were when a run began.

- Files are recorded with the rights of the sandbox's user, and through no symlink.
- Beyond MAX_FILES or MAX_BYTES the run is refused, not watched in part.
- A file that could be read is compared by its hash. Any other is compared by its size and mtime.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.core.base import paths
from enforcer.core.base.errors import RefusedError
from enforcer.core.linux import mount
from enforcer.core.linux.libc import memfd_create
from enforcer.core.sandbox.account import Account, acting_as
from enforcer.features.recovery.fs.copying import Span, copy

MAX_FILES = 100_000
MAX_BYTES = 1 << 30


class Version(NamedTuple):
    """One protected file as it was recorded."""

    mode: int  # with the file's type
    size: int = 0
    link: str = ""
    sha256: str = ""
    modified: int = 0
    offset: int = -1  # of its copy, if it could be read
    owner: tuple[int, int] = (-1, -1)


def look(path: str) -> os.stat_result | None:
    """Return a path's status, or None if nothing is there or it cannot be reached without following a symlink."""
    try:
        with mount.closing(mount.open_exactly(path)) as pinned:
            return os.fstat(pinned)
    except OSError:
        return None


def chunks(pinned: int, limit: int) -> Iterator[bytes]:
    """Yield the start of the regular file behind an O_PATH descriptor, which unlike a name cannot become a FIFO."""
    with mount.closing(os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK)) as fd:
        yield from Span(fd, 0, limit).chunks()


class Baseline:
    """The recorded files. Their copies share one nameless file, which goes with the supervisor however it ends."""

    def __init__(self, state: str) -> None:
        self.versions: dict[str, Version] = {}
        self.directories: dict[str, int] = {}  # the modes of those on the way
        self._copies = tempfile.TemporaryFile(dir=state)  # noqa: SIM115
        self._vacated = False

    def fileno(self) -> int:
        return self._copies.fileno()

    def record(self, found: list[str], account: Account) -> None:
        if len(found) > MAX_FILES:
            raise RefusedError(f"--tripwire watches at most {MAX_FILES} files; protect fewer, or do without it")
        with acting_as(account):
            above = {directory for path in found for directory in paths.lineage(paths.parent(path))}
            self.directories = {
                directory: stat.S_IMODE(status.st_mode) for directory in above if (status := look(directory))
            }
            for path in found:
                try:
                    pinned = mount.open_exactly(path)
                except OSError:
                    continue
                with mount.closing(pinned):
                    status = os.fstat(pinned)
                    self.versions[path] = self._copy(path, pinned)._replace(owner=(status.st_uid, status.st_gid))
        self._copies.flush()

    def _copy(self, path: str, pinned: int) -> Version:
        status = os.fstat(pinned)
        if stat.S_ISLNK(status.st_mode):
            return Version(status.st_mode, link=os.readlink("", dir_fd=pinned))
        if not stat.S_ISREG(status.st_mode):
            return Version(status.st_mode)
        offset, digest = self._copies.tell(), hashlib.sha256()
        if offset + status.st_size > MAX_BYTES:
            raise RefusedError(
                f"--tripwire copies at most {MAX_BYTES >> 30} GiB, and {path} is past that; protect less"
            )
        try:
            for chunk in chunks(pinned, status.st_size):
                digest.update(chunk)
                self._copies.write(chunk)
        except PermissionError:
            return Version(status.st_mode, status.st_size, modified=status.st_mtime_ns)
        return Version(status.st_mode, self._copies.tell() - offset, "", digest.hexdigest(), status.st_mtime_ns, offset)

    def vacate(self) -> None:
        """Move the copies into memory, so that a full disk has their room for putting files back."""
        if not self._vacated:
            with mount.closing(memfd_create("baseline")) as memory:
                copy(Span(self.fileno(), 0, os.fstat(self.fileno()).st_size), memory)
                os.ftruncate(self.fileno(), 0)
                os.dup2(memory, self.fileno(), inheritable=False)
            self._vacated = True

    def span(self, version: Version) -> Span:
        return Span(self.fileno(), max(version.offset, 0), version.size if version.offset >= 0 else 0)

    def difference(self, path: str) -> str:
        """Return how a recorded file differs now, or "". The times of a file that was copied do not count."""
        old = self.versions[path]
        try:
            with mount.closing(mount.open_exactly(path)) as pinned:
                new = os.fstat(pinned)
                if stat.S_IFMT(new.st_mode) != stat.S_IFMT(old.mode):
                    return "replace"
                if old.link and os.readlink("", dir_fd=pinned) != old.link:
                    return "replace"
                if stat.S_ISREG(old.mode) and new.st_size != old.size:
                    return "change"
                if new.st_mode != old.mode:
                    return "chmod"
                return "change" if stat.S_ISREG(old.mode) and not _holds(pinned, old) else ""
        except PermissionError:
            return "conceal"
        except OSError:
            return "remove"


def _holds(pinned: int, version: Version) -> bool:
    if version.offset < 0:
        return os.fstat(pinned).st_mtime_ns == version.modified
    digest = hashlib.sha256()
    for chunk in chunks(pinned, version.size + 1):
        digest.update(chunk)
    return digest.hexdigest() == version.sha256
