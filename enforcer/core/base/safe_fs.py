"""Open a name that someone else may have replaced.

- The last component is never followed if it is a symlink.
- No open waits for a FIFO's other end or for a lease, and none takes a controlling terminal.
- The components before the last are followed as usual, and so is a name that ends in a slash. Where those are hostile
  too, pass one name at a time with ``dir_fd``, or use ``linux.mount.open_at``, which refuses a symlink anywhere.
"""

import contextlib
import errno
import os
import stat


def open_file(path: str, flags: int = os.O_RDONLY, mode: int = 0o600, *, dir_fd: int | None = None) -> int:
    """Open a file, or fail with ELOOP on a symlink. The file may be a FIFO, a device or a directory: ask fstat."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode, dir_fd=dir_fd)


def open_directory(path: str, *, dir_fd: int | None = None) -> int:
    """Open a directory to list, lock or chmod it, or fail with ENOTDIR on anything else, a symlink included."""
    return open_file(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=dir_fd)


def pin(path: str, *, dir_fd: int | None = None) -> int:
    """Return an O_PATH descriptor for whatever has the name. For a symlink, that is the link itself."""
    return open_file(path, os.O_PATH, dir_fd=dir_fd)


def ensure_directory(name: str, *, dir_fd: int) -> int:
    """Return an O_PATH descriptor for a directory, made with mode 0700 in place of anything else of that name."""
    flags = os.O_PATH | os.O_DIRECTORY
    try:
        return open_file(name, flags, dir_fd=dir_fd)
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=dir_fd)
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=dir_fd)
    return open_file(name, flags, dir_fd=dir_fd)


def read_with_status(path: str, limit: int, *, dir_fd: int | None = None) -> tuple[bytes, os.stat_result]:
    """Return a regular file's content and status. Fail with EINVAL on another kind, and EFBIG above the limit."""
    fd = open_file(path, dir_fd=dir_fd)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "not a regular file", path)
        if status.st_size > limit:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
        with open(fd, "rb", closefd=False) as file:
            return file.read(status.st_size), status
    finally:
        os.close(fd)


def read_regular(path: str, limit: int) -> bytes:
    """Return a regular file's content, or nothing if it is missing, unreadable, of another kind or above the limit."""
    try:
        return read_with_status(path, limit)[0]
    except OSError:
        return b""
