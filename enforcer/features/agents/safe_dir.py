"""Files in a directory that runs can write, and may be writing now: no symlink is followed, and no read can block."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from enforcer.core.base import paths
from enforcer.core.linux import mount
from enforcer.features.agents.settings_files import MAX_BYTES, Document, parse, serialise


class SafeDir:
    def __init__(self, path: str) -> None:
        self.path = paths.resolve(path)

    def read(self, name: str, limit: int = MAX_BYTES) -> bytes:
        """Nothing, unless it is a regular file within the limit."""
        try:
            with mount.closing(mount.open_exactly(f"{self.path}/{name}", flags=os.O_RDONLY | os.O_NONBLOCK)) as fd:
                status = os.fstat(fd)
                return os.read(fd, status.st_size) if stat.S_ISREG(status.st_mode) and status.st_size <= limit else b""
        except OSError:
            return b""

    def document(self, name: str) -> Document:
        return parse(name, self.read(name)) or {}

    def save(self, name: str, document: Document) -> None:
        self.write(name, serialise(name, document))

    def write(self, name: str, data: bytes, mode: int = 0o600) -> None:
        if data and self.read(name, len(data)) == data:
            return
        with self._replacing(name) as (parent, temporary):
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
            with open(fd, "wb") as file:
                file.write(data)

    def link(self, name: str, target: str) -> None:
        if paths.link_target(f"{self.path}/{name}") != target:
            with self._replacing(name) as (parent, temporary):
                os.symlink(target, temporary, dir_fd=parent)

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            above = paths.parent(f"{self.path}/{name}")
            with mount.closing(mount.open_exactly(above, flags=os.O_PATH | os.O_DIRECTORY)) as parent:
                os.unlink(paths.base(name), dir_fd=parent)

    @contextlib.contextmanager
    def _replacing(self, name: str) -> Iterator[tuple[int, str]]:
        *above, last = name.split("/")
        temporary = f".{os.urandom(6).hex()}"
        with contextlib.ExitStack() as held:
            parent = held.enter_context(mount.closing(mount.open_exactly(self.path)))
            for part in above:
                parent = held.enter_context(mount.closing(_enter(parent, part)))
            try:
                yield parent, temporary
                try:
                    os.rename(temporary, last, src_dir_fd=parent, dst_dir_fd=parent)
                except IsADirectoryError:
                    self._set_aside(parent, last)
                    os.rename(temporary, last, src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                with contextlib.suppress(OSError):
                    os.unlink(temporary, dir_fd=parent)
                raise

    def _set_aside(self, parent: int, name: str) -> None:
        """It may be the agent's work."""
        with mount.closing(mount.open_exactly(self.path)) as top:
            os.rename(name, f"replaced-{os.urandom(4).hex()}", src_dir_fd=parent, dst_dir_fd=top)


def listing(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []


def _enter(parent: int, name: str) -> int:
    """Make it a directory, whatever it is now."""
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    try:
        return os.open(name, flags, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            os.unlink(name, dir_fd=parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    return os.open(name, flags, dir_fd=parent)
