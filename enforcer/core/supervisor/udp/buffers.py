"""Read and fill the buffers that a trapped socket call points to.

Invariants: each read is bounded. What was read counts, and a write is made, only while the call is still waiting.
"""

import errno
import struct

from enforcer.core.linux import memory, sockets
from enforcer.core.linux.syscall_source import Notification, SyscallReplies
from enforcer.core.startup.light import NamedTuple
from enforcer.core.supervisor.intercept.arguments import failure, signed

INT = struct.Struct("i")
MMSGHDR_SIZE, MSG_LEN = 64, 56  # struct mmsghdr is a msghdr and a length

_MSGHDR = struct.Struct("QiQQ")  # its start: name, name's length, vector and vector's length
_MSG_NAMELEN, _MSG_CONTROLLEN = 8, 40
_IOVEC = struct.Struct("QQ")
_IOV_MAX = 1024


class Slot(NamedTuple):
    """A buffer for an address or an option."""

    start: int
    room: int
    length_at: int = 0  # where the length of what it gets is to be written


class Message(NamedTuple):
    """The buffers of one datagram."""

    pieces: list[tuple[int, int]]  # the start and length of each
    name: Slot
    header: int = 0  # its msghdr, if the call has one

    @property
    def room(self) -> int:
        return sum(length for _, length in self.pieces)


class Buffers:
    """The memory of one call's thread."""

    def __init__(self, source: SyscallReplies, call: Notification) -> None:
        self._source = source
        self._call = call
        self._memory = memory.Memory(call.pid)

    def check_waiting(self) -> None:
        if not self._source.waiting(self._call.id):
            raise failure(errno.ESRCH)

    def read(self, *pieces: tuple[int, int]) -> bytes:
        data = b"".join(self._memory.read(*piece) for piece in pieces)
        self.check_waiting()
        return data

    def write(self, start: int, data: bytes) -> None:
        self.check_waiting()
        if data and not memory.write(self._call.pid, start, data):
            raise failure(errno.EFAULT)

    def address(self, start: int, length: int) -> bytes:
        if not 0 <= signed(length) <= sockets.MAX_ADDRESS:
            raise failure(errno.EINVAL)
        return self.read((start, signed(length)))

    def slot(self, start: int, length_at: int) -> Slot:
        (room,) = INT.unpack(self.read((length_at, INT.size)))
        if room < 0:
            raise failure(errno.EINVAL)
        return Slot(start, room, length_at)

    def message(self, header: int) -> Message:
        name, room, vector, count = _MSGHDR.unpack(self.read((header, _MSGHDR.size)))
        if count > _IOV_MAX or (name and room < 0):
            raise failure(errno.EMSGSIZE if count > _IOV_MAX else errno.EINVAL)
        pieces = list(_IOVEC.iter_unpack(self.read((vector, count * _IOVEC.size))))
        return Message(pieces, Slot(name, room, header + _MSG_NAMELEN), header)

    def fill(self, slot: Slot, value: bytes) -> None:
        self.write(slot.start, value[: slot.room])
        self.write(slot.length_at, INT.pack(len(value)))

    def store(self, message: Message, data: bytes, source: bytes, flags: int) -> None:
        """Write as much of a datagram as fits, with its source, its flags and no control messages."""
        for start, length in message.pieces:
            if data:
                self.write(start, data[:length])
            data = data[length:]
        if message.name.start:
            self.fill(message.name, source)
        if message.header:
            self.write(message.header + _MSG_CONTROLLEN, struct.pack("Qi", 0, flags))
