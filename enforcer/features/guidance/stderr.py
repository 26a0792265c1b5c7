"""Write to the standard error of a process in the sandbox, which chose that descriptor and may be hostile.

The kernel evaluates some writes by who makes them, and any write can block. So a child makes it: as the sandbox's user,
without capabilities, and under a timer that kills it.
"""

import contextlib
import fcntl
import os
import signal
import stat
from collections.abc import Hashable

from enforcer.core.linux import memory, process, procfs, sockets
from enforcer.core.linux.child import start_child
from enforcer.core.startup.light import socket

TIMEOUT_SECONDS = 0.5
User = tuple[int, int, tuple[int, ...] | None]


def borrow(pid: int) -> int | None:
    """Return a descriptor of a process's standard error, or None if there is none to be had."""
    with contextlib.suppress(OSError):
        if procfs.descriptor_flags(pid, 2) & os.O_CLOEXEC:
            return None  # it was closed, and one of the program's own files has taken the number
    try:
        return memory.copy_descriptor(pid, 2, thread=False)
    except ProcessLookupError:
        return None  # it is exiting. /proc may still name the stream, which would then count as notified
    except OSError:
        pass
    with contextlib.suppress(OSError):  # Docker forbids copying a descriptor
        return os.open(f"/proc/{pid}/fd/2", os.O_PATH)
    return None


def identity(fd: int) -> Hashable:
    """Return a key for a stream. Its name is a part, as a new file often gets the inode of a file just removed."""
    status = os.fstat(fd)
    return status.st_dev, status.st_ino, _name(fd)


def write_in_child(fd: int, data: bytes, user: User) -> int:
    """Start a child that writes ``data``, and return its pid. It takes ``fd`` over, as a last close can block."""
    handed, handing = os.pipe()
    try:
        return start_child(lambda: _write(fd, data, user, handed), failure_status=0, dies_with_parent=False)
    finally:
        for descriptor in (fd, handed, handing):
            os.close(descriptor)


def _write(fd: int, data: bytes, user: User, handed: int) -> None:
    os.setsid()  # or a terminal could stop the supervisor's whole group, for writing from the background
    process.close_all_except([fd, handed])
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, TIMEOUT_SECONDS)
    name = _name(fd)
    process.drop_privileges(*user)
    os.read(handed, 1)
    if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_PATH and name.startswith("pipe:"):  # which the sandbox could reopen too
        fd = os.open(f"/proc/self/fd/{fd}", os.O_WRONLY | os.O_NONBLOCK)
    if data and _carries_text(fd) and sockets.is_writable(fd, 0):
        os.write(fd, data)


def _carries_text(fd: int) -> bool:
    """Whether text may be written: not to a device, a network socket or a kernel file, where it is a command."""
    mode = os.fstat(fd).st_mode
    if stat.S_ISSOCK(mode):  # Node gives its children these in place of pipes
        stream = socket.socket(fileno=os.dup(fd))
        return (stream.family, stream.type) == (socket.AF_UNIX, socket.SOCK_STREAM)
    return os.fstatvfs(fd).f_blocks > 0 if stat.S_ISREG(mode) else stat.S_ISFIFO(mode) or os.isatty(fd)


def _name(fd: int) -> str:
    return os.readlink(f"/proc/self/fd/{fd}")
