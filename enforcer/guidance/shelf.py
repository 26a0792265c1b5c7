"""Keep each guide under the hash of its text, where every sandbox may be let read it and none can write."""

import contextlib
import os
import time

from enforcer.store.digest import sha256_hex

_KEPT_SECONDS = 30 * 86400  # after its last use


def shelve(text: str, folder: str) -> str:
    """The file's path. A warm launch finds it there."""
    data = text.encode()
    path = f"{folder}/{sha256_hex(data)[:32]}.md"
    try:
        os.utime(path, follow_symlinks=False)
    except FileNotFoundError:
        _write(folder, path, data)
    return path


def _write(folder: str, path: str, data: bytes) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchmod(fd, 0o711)  # root's are for other users, who can open only what they have been told of
        for entry in list(os.scandir(fd)):
            with contextlib.suppress(OSError):
                if entry.name.endswith(".md") and entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    os.unlink(entry.name, dir_fd=fd)
    finally:
        os.close(fd)
    with open(temporary := f"{folder}/.{os.urandom(8).hex()}.md", "xb") as file:
        os.fchmod(file.fileno(), 0o444)
        file.write(data)
    os.replace(temporary, path)
