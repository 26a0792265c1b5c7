"""The standard streams that a run was given. They may be reopened, as /dev/stdout, wherever they lead."""

import fcntl
import os

from enforcer.core.policy.files.rules import READ, WRITE

ACCESS_BY_MODE = {os.O_RDONLY: (READ,), os.O_WRONLY: (WRITE,), os.O_RDWR: (READ, WRITE), os.O_ACCMODE: (READ, WRITE)}

Streams = set[tuple[int, int, str]]  # a device, an inode, and an access that the stream has


def standard_streams() -> Streams:
    """Return this process's streams, which must still be open."""
    streams: Streams = set()
    for fd in (0, 1, 2):
        status, mode = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
        accesses = (READ, WRITE) if os.isatty(fd) else ACCESS_BY_MODE[mode]
        streams.update((status.st_dev, status.st_ino, access) for access in accesses)
    return streams
