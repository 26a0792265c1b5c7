"""Watch files and directories for changes."""

import os
import struct
from collections.abc import Iterator

from enforcer.core.linux.libc import last_error, libc

IN_MODIFY = 0x2
IN_ATTRIB = 0x4
IN_CLOSE_WRITE = 0x8
IN_MOVED_FROM = 0x40
IN_MOVED_TO = 0x80
IN_CREATE = 0x100
IN_DELETE = 0x200
IN_IGNORED = 0x8000
IN_ONLYDIR = 0x1000000
IN_DONT_FOLLOW = 0x2000000
OVERFLOW = -1  # the watch of the event that says others were lost

_EVENT = struct.Struct("iIII")


def create() -> int:
    fd: int = libc.inotify_init1(os.O_CLOEXEC)
    if fd < 0:
        raise last_error("inotify_init1")
    return fd


def watch_arrivals(fd: int, directory: str) -> int:
    return watch(fd, directory, IN_CREATE | IN_MOVED_TO | IN_ONLYDIR)


def watch(fd: int, path: str, mask: int) -> int:
    number: int = libc.inotify_add_watch(fd, os.fsencode(path), mask | IN_DONT_FOLLOW)
    if number < 0:
        raise last_error("inotify_add_watch")
    return number


def read(fd: int) -> Iterator[tuple[int, str]]:
    """Wait for events, and yield the watch and name of each event that has a name or reports an overflow."""
    return ((number, name) for number, _, name in events(fd) if name or number == OVERFLOW)


def events(fd: int) -> Iterator[tuple[int, int, str]]:
    """Wait for events, and yield each event's watch, mask and name."""
    data, at = os.read(fd, 65536), 0
    while at < len(data):
        number, mask, _, length = _EVENT.unpack_from(data, at)
        at += _EVENT.size + length
        yield number, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))
