"""Hear of names that appear in directories."""

import os
import struct
from collections.abc import Iterator

from enforcer.linux.libc import last_error, libc

IN_MOVED_TO = 0x80
IN_CREATE = 0x100
IN_ONLYDIR = 0x1000000
IN_DONT_FOLLOW = 0x2000000
OVERFLOW = -1  # the watch of the event that says others were lost

_EVENT = struct.Struct("iIII")


def create() -> int:
    fd: int = libc.inotify_init1(os.O_CLOEXEC)
    if fd < 0:
        raise last_error("inotify_init1")
    return fd


def watch_arrivals(fd: int, folder: str) -> int:
    watch: int = libc.inotify_add_watch(fd, os.fsencode(folder), IN_CREATE | IN_MOVED_TO | IN_ONLYDIR | IN_DONT_FOLLOW)
    if watch < 0:
        raise last_error("inotify_add_watch")
    return watch


def read(fd: int) -> Iterator[tuple[int, str]]:
    """Wait for events, and yield each one's watch and name."""
    data, at = os.read(fd, 65536), 0
    while at < len(data):
        watch, _, _, length = _EVENT.unpack_from(data, at)
        at += _EVENT.size + length
        if length or watch == OVERFLOW:
            yield watch, os.fsdecode(data[at - length : at].rstrip(b"\0"))
