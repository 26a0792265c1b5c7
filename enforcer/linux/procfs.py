"""Readers for /proc."""

import fcntl
import os
import struct
from typing import NamedTuple

_PIDFD_THREAD = os.O_EXCL
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO = struct.Struct("20xII36x")  # tgid and ppid


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def parent_and_group(pid: int | str) -> tuple[int, int]:
    fd = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        # The command's name comes first and may hold anything, parentheses included.
        fields = os.read(fd, 1024).rpartition(b") ")[2].split(b" ", 3)
    finally:
        os.close(fd)
    return int(fields[1]), int(fields[2])


def process_and_parent(thread: int) -> tuple[int, int]:
    """From Linux 6.13 a pidfd tells both, in a quarter of the time that /proc takes."""
    try:
        fd = os.pidfd_open(thread, _PIDFD_THREAD)
        try:
            return _PIDFD_INFO.unpack(fcntl.ioctl(fd, _PIDFD_GET_INFO, bytes(_PIDFD_INFO.size)))
        finally:
            os.close(fd)
    except OSError:
        return thread, parent_and_group(thread)[0]


def innermost_ids(pid: int) -> tuple[int, int]:
    """A thread's process id and thread id, as its own pid namespace numbers them."""
    lines = read(f"/proc/{pid}/status").split(b"\n")
    process, thread = (next(line for line in lines if line.startswith(key)) for key in (b"NStgid:", b"NSpid:"))
    return int(process.split()[-1]), int(thread.split()[-1])


class MountEntry(NamedTuple):
    path: str
    filesystem: str


def _table(path: str) -> list[bytes]:
    """Empty on a system without /proc, where policies can still be checked."""
    return read(path).split(b"\n")[:-1] if os.path.exists(path) else []


def mounts() -> list[MountEntry]:
    found = []
    for line in _table("/proc/self/mountinfo"):
        fields = line.split(b" ")
        first, *escaped = fields[4].split(b"\\")
        path = first + b"".join(bytes([int(piece[:3], 8)]) + piece[3:] for piece in escaped)
        found.append(MountEntry(os.fsdecode(path), os.fsdecode(fields[fields.index(b"-", 6) + 1])))
    return found


def bound_unix_sockets() -> set[str]:
    """The absolute paths that sockets in this network namespace were bound to."""
    rows = (line.split(None, 7) for line in _table("/proc/self/net/unix")[1:])
    return {os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")}
