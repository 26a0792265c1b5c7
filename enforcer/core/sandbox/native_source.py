"""The trapped calls that the native broker leaves to Python.

Invariant: the native broker names a thread only as a descriptor's owner, so it can name none outside its own pid
namespace.
"""

import fcntl
import os
import struct
from collections.abc import Sequence

from enforcer.core.linux import seccomp
from enforcer.core.linux.channel import receive_with_rights, send_with_rights
from enforcer.core.linux.syscall_source import Notification
from enforcer.core.startup.light import socket

_F_GETOWN_EX = 16
_OWNER = struct.Struct("4xi")


class NativeSource(seccomp.Listener):
    """A ``SyscallSource`` that receives through the native broker's socket, and answers on the listener itself."""

    def __init__(self, listener: int, end: socket.socket) -> None:
        super().__init__(listener)
        self._end = end
        self.fd = end.fileno()

    def receive(self) -> Notification | None:
        return receive_forwarded(self._end)

    def send(self, message: bytes, fds: Sequence[int]) -> None:
        send_with_rights(self._end, message, fds)


def receive_forwarded(end: socket.socket) -> Notification | None:
    """Return the next call with our own number for its thread, or None if that or the native broker has gone."""
    data, fds = receive_with_rights(end, seccomp.NOTIFICATION.size)
    try:
        (thread,) = _OWNER.unpack(fcntl.fcntl(fds[0], _F_GETOWN_EX, bytes(_OWNER.size))) if fds else (0,)
    finally:
        for fd in fds:
            os.close(fd)
    return seccomp.notification(data)._replace(pid=thread) if thread else None
