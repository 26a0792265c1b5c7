"""Read and write files in a directory that runs can write, and may be writing now.

- No symlink below the directory is followed, and no read can block.
- A file is replaced in one rename. A directory that stands in its way is renamed, never removed.
"""

import contextlib
import os
import stat
from collections.abc import Callable

from enforcer.core.base import paths, safe_fs
from enforcer.core.base.atomic_write import replace_file, replace_with_symlink
from enforcer.core.linux import mount
from enforcer.features.agents.settings_files import MAX_BYTES, Document, parse, serialise


class SafeDir:
    """A directory whose contents a sandbox controls."""

    def __init__(self, path: str) -> None:
        self.path = paths.resolve(path)

    def read(self, name: str, limit: int = MAX_BYTES) -> bytes:
        """Return a file's content, or nothing unless it is a regular file within the limit."""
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
        self._replace(name, lambda parent, last: replace_file(last, data, mode, dir_fd=parent))

    def link(self, name: str, target: str) -> None:
        if paths.link_target(f"{self.path}/{name}") != target:
            self._replace(name, lambda parent, last: replace_with_symlink(last, target, dir_fd=parent))

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            above = paths.parent(f"{self.path}/{name}")
            with mount.closing(mount.open_exactly(above, flags=os.O_PATH | os.O_DIRECTORY)) as parent:
                os.unlink(paths.base(name), dir_fd=parent)

    def _replace(self, name: str, put: Callable[[int, str], None]) -> None:
        """Make the directories above a name, and call ``put`` with the innermost and the last component."""
        *above, last = name.split("/")
        with contextlib.ExitStack() as held:
            parent = held.enter_context(mount.closing(mount.open_exactly(self.path)))
            for part in above:
                parent = held.enter_context(mount.closing(safe_fs.ensure_directory(part, dir_fd=parent)))
            try:
                put(parent, last)
            except IsADirectoryError:
                self._set_aside(parent, last)
                put(parent, last)

    def _set_aside(self, parent: int, name: str) -> None:
        """Move a directory out of the way and keep it, since it may be the agent's work."""
        with mount.closing(mount.open_exactly(self.path)) as top:
            os.rename(name, f"replaced-{os.urandom(4).hex()}", src_dir_fd=parent, dst_dir_fd=top)


def listing(directory: str) -> list[str]:
    """Return a directory's sorted names, or none if it cannot be read."""
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []
