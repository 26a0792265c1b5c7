"""Small messages and descriptors between two processes.

Invariant: bytes from inside a sandbox never reach ``marshal``. A channel that crosses the boundary has an
``InnerChannel`` at one end, which sends JSON, and an ``OuterChannel`` at the other, which accepts only the shapes that
it was given. A plain ``Channel`` is for two processes that trust each other.
"""

import errno
import marshal
import struct
from collections.abc import Mapping, Sequence

from enforcer.core.base.errors import EnforcerError
from enforcer.core.linux import shapes
from enforcer.core.startup.light import Any
from enforcer.core.startup.light import socket as _socket

_MAX_BYTES = 112 << 10  # an extended attribute, or a denial whose paths are all escapes
MAX_DESCRIPTORS = 253  # SCM_MAX_FD


def send_with_rights(end: _socket.socket, data: bytes, fds: Sequence[int]) -> None:
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))] if fds else []
    end.sendmsg([data], rights)


def receive_with_rights(end: _socket.socket, most: int) -> tuple[bytes, list[int]]:
    """Return the next message and its descriptors. The message is empty once the other end has gone."""
    try:
        data, rights, _, _ = end.recvmsg(most, _socket.CMSG_SPACE(4 * MAX_DESCRIPTORS), _socket.MSG_CMSG_CLOEXEC)
    except ConnectionResetError:  # it went without reading ours; what it had sent is still there
        return receive_with_rights(end, most)
    return data, [fd for _, _, packed in rights for (fd,) in struct.iter_unpack("i", packed)]


class Channel:
    """One end of a SOCK_SEQPACKET pair. Each message has a kind, a body and perhaps descriptors."""

    def __init__(self, end: _socket.socket) -> None:
        self._end = end
        self.fd = end.fileno()

    @staticmethod
    def pair() -> "tuple[Channel, Channel]":
        first, second = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        return Channel(first), Channel(second)

    def send(self, kind: str, body: Any = None, fds: Sequence[int] = ()) -> None:
        send_with_rights(self._end, self._encode(kind, body), fds)

    def receive(self) -> tuple[str, Any, list[int]]:
        """Return the next message's kind, body and descriptors. The kind is empty once the other end has gone."""
        data, fds = receive_with_rights(self._end, _MAX_BYTES)
        kind, body = self._decode(data) if data else ("", None)
        return kind, body, fds

    @staticmethod
    def of(fd: int) -> "Channel":
        return Channel(_socket.socket(fileno=fd))

    def _encode(self, kind: str, body: object) -> bytes:
        return marshal.dumps((kind, body))  # type: ignore[arg-type]

    def _decode(self, data: bytes) -> tuple[str, Any]:
        message: tuple[str, Any] = marshal.loads(data)
        return message

    def never_wait(self) -> None:
        self._end.setblocking(False)

    def detach(self) -> int:
        return self._end.detach()

    def close(self) -> None:
        self._end.close()


class InnerChannel(Channel):
    """The end of a channel inside a sandbox, which sends JSON."""

    def __init__(self, fd: int) -> None:
        super().__init__(_socket.socket(fileno=fd))

    def _encode(self, kind: str, body: object) -> bytes:
        if len(data := shapes.encode((kind, body))) > _MAX_BYTES:  # it would arrive cut short, and stop the run
            raise OSError(errno.ENAMETOOLONG, "the message is too long")
        return data


class OuterChannel(Channel):
    """The end outside a sandbox. A message of any other kind or shape raises EnforcerError, which ends the run."""

    def __init__(self, fd: int, expected: Mapping[str, object]) -> None:
        super().__init__(_socket.socket(fileno=fd))
        self._expected = expected

    def _decode(self, data: bytes) -> tuple[str, Any]:
        try:
            return shapes.decode(data, self._expected)
        except ValueError as error:
            raise EnforcerError(f"the sandbox sent a malformed message ({error}), so the run stops") from None


def descriptor_pair() -> tuple[int, int]:
    """Return the two ends of a new channel, to be wrapped by whoever gets each."""
    first, second = Channel.pair()
    return first.detach(), second.detach()
