"""Cgroups, version 2."""

import ctypes
import errno
import os
import select
import signal
import struct
import time

from enforcer.core.linux.libc import last_error, libc

CLONE_INTO_CGROUP = 0x200000000
_CLONE3 = ctypes.c_long(435)
_RECHECK_MS = 50


def clone_into(cgroup: int, flags: int) -> int:
    """Clone as ``process.clone`` does, straight into a cgroup. Moving the child later takes ten times as long."""
    arguments = struct.pack("11Q", flags | CLONE_INTO_CGROUP, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, 0, 0, cgroup)
    ctypes.pythonapi.PyOS_BeforeFork()
    pid: int = libc.syscall(_CLONE3, arguments, ctypes.c_long(len(arguments)))
    error = last_error("clone3")
    (ctypes.pythonapi.PyOS_AfterFork_Parent if pid else ctypes.pythonapi.PyOS_AfterFork_Child)()
    if pid < 0:
        raise error
    return pid


def write(path: str, name: str, value: str) -> None:
    fd = os.open(f"{path}/{name}", os.O_WRONLY)
    try:
        os.write(fd, value.encode())
    finally:
        os.close(fd)


def kill(path: str) -> None:
    """Send SIGKILL to every process in the cgroup."""
    try:
        write(path, "cgroup.kill", "1")
    except FileNotFoundError:  # before Linux 5.14; a frozen process can neither fork nor give up its pid
        write(path, "cgroup.freeze", "1")
        with open(f"{path}/cgroup.procs", "rb") as listing:
            for pid in filter(None, map(int, listing)):  # one in another pid namespace is listed as 0
                try:
                    os.kill(pid, signal.SIGKILL)
                except ProcessLookupError:
                    continue


def remove(path: str, timeout: float) -> bool:
    """End the cgroup's processes and remove it. False if some outlast ``timeout`` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            os.rmdir(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                return error.errno == errno.ENOENT
        else:
            return True
        with open(f"{path}/cgroup.events", "rb", buffering=0) as events:
            events.read()
            kill(path)
            if time.monotonic() >= deadline:
                return False
            changes = select.poll()
            changes.register(events, select.POLLPRI)
            changes.poll(_RECHECK_MS)
