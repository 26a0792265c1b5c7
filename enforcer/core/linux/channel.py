"""Small messages and descriptors between two processes that trust each other."""

import _socket
import marshal
import struct
from collections.abc import Sequence

from enforcer.core.startup.light import Any

_MAX_BYTES = 80 << 10  # an extended attribute and a path
MAX_DESCRIPTORS = 253  # SCM_MAX_FD


class Channel:
    def __init__(self, end: _socket.socket) -> None:
        self._end = end
        self.fd = end.fileno()

    @staticmethod
    def pair() -> "tuple[Channel, Channel]":
        first, second = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        return Channel(first), Channel(second)

    def send(self, kind: str, body: Any = None, fds: Sequence[int] = ()) -> None:
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))] if fds else []
        self._end.sendmsg([marshal.dumps((kind, body))], rights)

    def receive(self) -> tuple[str, Any, list[int]]:
        """The kind is empty once the other end has gone."""
        room = _socket.CMSG_SPACE(4 * MAX_DESCRIPTORS)
        try:
            data, rights, _, _ = self._end.recvmsg(_MAX_BYTES, room, _socket.MSG_CMSG_CLOEXEC)
        except ConnectionResetError:  # it went without reading ours; what it had sent is still there
            return self.receive()
        kind, body = marshal.loads(data) if data else ("", None)
        return kind, body, [fd for _, _, packed in rights for (fd,) in struct.iter_unpack("i", packed)]

    @staticmethod
    def of(fd: int) -> "Channel":
        return Channel(_socket.socket(fileno=fd))

    def never_wait(self) -> None:
        self._end.setblocking(False)

    def detach(self) -> int:
        return self._end.detach()

    def close(self) -> None:
        self._end.close()
