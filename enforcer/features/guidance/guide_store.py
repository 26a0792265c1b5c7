"""Keep guides in a directory whose files a sandbox may be allowed to read, and cannot write."""

import contextlib
import os
import time

from enforcer.core.base import paths, safe_fs
from enforcer.core.base.atomic_write import replace_file

_KEPT_SECONDS = 30 * 86400  # after its last use


def put(text: str, path: str) -> None:
    """Write a guide, read-only, and remove the guides that have long been unused."""
    directory = paths.parent(path)
    os.makedirs(directory, 0o700, exist_ok=True)
    fd = safe_fs.open_directory(directory)
    try:
        os.fchmod(fd, 0o711)  # root's are for other users, who can open only what they have been told of
        for entry in list(os.scandir(fd)):
            with contextlib.suppress(OSError):
                if entry.name.endswith(".md") and entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    os.unlink(entry.name, dir_fd=fd)
    finally:
        os.close(fd)
    replace_file(path, text.encode(), 0o444)
