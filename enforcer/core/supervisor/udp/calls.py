"""Serve the calls that make, copy, address and configure a UDP socket.

Stand-ins get descriptors in UDP_DESCRIPTORS, and the filter traps sends, receives and options on those numbers alone.
So other sockets pay nothing. Under any other number a stand-in can still be bound, connected, read and written.
"""

import errno
import fcntl
import os
from collections.abc import Callable

from enforcer.core.linux import sockets
from enforcer.core.linux.syscall_source import Notification, SyscallReplies
from enforcer.core.plan.network import UDP_DESCRIPTORS
from enforcer.core.startup.light import socket
from enforcer.core.supervisor.intercept.arguments import borrow_descriptor, failure, signed
from enforcer.core.supervisor.loop import Loop
from enforcer.core.supervisor.udp import addresses
from enforcer.core.supervisor.udp.buffers import INT, Buffers
from enforcer.core.supervisor.udp.loopback import Loopback
from enforcer.core.supervisor.udp.stand_in import REUSE, StandIn
from enforcer.core.supervisor.udp.transfers import Call, Transfers

_MARGIN = 128  # free numbers below the range, which other threads would use up before they took the chosen number
_MAX_OPTIONS = 64
_DUPLICATIONS = (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC)
_MCAST_JOIN_GROUP = 42
_JOINS = {
    *((socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP), (socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP)),
    *((socket.IPPROTO_IP, _MCAST_JOIN_GROUP), (socket.IPPROTO_IPV6, _MCAST_JOIN_GROUP)),
}


class UdpCalls:
    """Answers the trapped calls that are about a UDP socket. Its methods are named and called as ``Transfers``'s."""

    def __init__(self, loop: Loop, source: SyscallReplies, init: int, lookups: int) -> None:
        self._source = source
        self._loopback = Loopback(loop, init, lookups)
        self._transfers = Transfers(loop, source, self._loopback)

    def serve(self, otherwise: Callable[[Notification, str], None], trapped: Notification, name: str) -> None:
        """Serve a call. ``otherwise`` gets those that are trapped for other sockets too."""
        try:
            if name == "socket":
                self._socket(trapped, *map(signed, trapped.arguments[:3]))
            elif name == "fcntl" and signed(trapped.arguments[1]) not in _DUPLICATIONS:
                otherwise(trapped, name)
            elif stand_in := self._find(trapped):
                method = getattr(self._transfers, name, None) or getattr(self, f"_{name}")
                result = method(Call(trapped, stand_in, Buffers(self._source, trapped)), *trapped.arguments[1:])
                if result is not None:
                    self._source.answer(trapped.id, 0, result)
            elif name in ("connect", "bind"):
                otherwise(trapped, name)
            else:
                self._source.proceed(trapped.id)
        except OSError as error:
            self._source.answer(trapped.id, error.errno or errno.EIO)

    def _find(self, trapped: Notification) -> StandIn | None:
        """Return the stand-in that a call is on, once all that it sent before has been routed."""
        number = signed(trapped.arguments[0])
        try:
            kind, _, inode = os.readlink(f"/proc/{trapped.pid}/fd/{number}").partition(":[")
            if kind != "socket" or not (stand_in := self._loopback.sockets.get(int(inode[:-1]))):
                return None
            stand_in.inner = stand_in.inner or _borrow_again(stand_in, trapped.pid, number)
        except OSError:
            return None
        self._loopback.flush(stand_in)
        return self._loopback.sockets.get(stand_in.inode)

    def _socket(self, trapped: Notification, family: int, kind: int, protocol: int) -> None:
        if protocol not in (0, socket.IPPROTO_UDP):
            raise failure(
                errno.EACCES if protocol in (socket.IPPROTO_ICMP, socket.IPPROTO_ICMPV6) else errno.EPROTONOSUPPORT
            )
        stand_in = self._loopback.open(family, blocking=not kind & socket.SOCK_NONBLOCK)
        assert stand_in.inner
        close_on_exec = bool(kind & socket.SOCK_CLOEXEC)
        if not self._give_in_range(trapped, stand_in, close_on_exec):
            self._source.answer(
                trapped.id, 0, self._source.add_descriptor(trapped.id, stand_in.inner.fileno(), close_on_exec)
            )

    def _dup(self, call: Call, *_: int) -> None:
        self._fcntl(call, fcntl.F_DUPFD, 0)

    def _fcntl(self, call: Call, command: int, lowest: int, *_: int) -> None:
        fits = 0 <= signed(lowest) <= UDP_DESCRIPTORS.start
        if not (fits and self._give_in_range(call.trapped, call.stand_in, signed(command) == fcntl.F_DUPFD_CLOEXEC)):
            self._source.proceed(call.trapped.id)

    def _give_in_range(self, trapped: Notification, stand_in: StandIn, close_on_exec: bool) -> bool:
        """Answer a call with a new descriptor in UDP_DESCRIPTORS. Return false if the caller can have none."""
        assert stand_in.inner
        try:
            taken = set(map(int, os.listdir(f"/proc/{trapped.pid}/fd")))
            number = next((number for number in reversed(UDP_DESCRIPTORS) if number not in taken), None)
            if number is None or sum(each < UDP_DESCRIPTORS.start for each in taken) > UDP_DESCRIPTORS.start - _MARGIN:
                return False
            self._source.add_descriptor(trapped.id, stand_in.inner.fileno(), close_on_exec, number)
        except OSError:  # as when RLIMIT_NOFILE is lower
            return False
        self._source.answer(trapped.id, 0, number)
        return True

    def _bind(self, call: Call, start: int, length: int, *_: int) -> int:
        raw = call.buffers.address(start, length)
        wanted = addresses.unpack(raw, call.stand_in.family)
        if sockets.family_of(raw) != call.stand_in.family:
            raise failure(errno.EINVAL)
        self._loopback.bind(call.stand_in, wanted)
        return 0

    def _connect(self, call: Call, start: int, length: int, *_: int) -> int:
        raw = call.buffers.address(start, length)
        if len(raw) >= 2 and sockets.family_of(raw) == socket.AF_UNSPEC:
            call.stand_in.peer = None
        else:
            self._loopback.connect(call.stand_in, addresses.unpack(raw, call.stand_in.family))
        return 0

    def _getsockname(self, call: Call, start: int, length_at: int, *_: int) -> int:
        stand_in = call.stand_in
        own = stand_in.source_for(stand_in.peer) if stand_in.peer else stand_in.bound
        call.buffers.fill(call.buffers.slot(start, length_at), addresses.pack(own, stand_in.family))
        return 0

    def _getpeername(self, call: Call, start: int, length_at: int, *_: int) -> int:
        if not call.stand_in.peer:
            raise failure(errno.ENOTCONN)
        call.buffers.fill(call.buffers.slot(start, length_at), addresses.pack(call.stand_in.peer, call.stand_in.family))
        return 0

    def _setsockopt(self, call: Call, level: int, name: int, start: int, length: int, *_: int) -> int | None:
        option, options = (signed(level), signed(name)), call.stand_in.options
        if not _is_ours(option, call.stand_in.family):
            self._source.proceed(call.trapped.id)
            return None
        if option in _JOINS:
            raise failure(errno.ENODEV)
        if signed(length) <= 0 or (option not in options and len(options) >= _MAX_OPTIONS):
            raise failure(errno.EINVAL)
        options[option] = call.buffers.read((start, min(signed(length), INT.size))).ljust(INT.size, b"\0")
        return 0

    def _getsockopt(self, call: Call, level: int, name: int, start: int, length_at: int, *_: int) -> int | None:
        option, stand_in = (signed(level), signed(name)), call.stand_in
        kinds = {
            socket.SO_TYPE: socket.SOCK_DGRAM,
            socket.SO_DOMAIN: stand_in.family,
            socket.SO_PROTOCOL: socket.IPPROTO_UDP,
        }
        if option[0] == socket.SOL_SOCKET and option[1] in kinds:
            value = INT.pack(kinds[option[1]])
        elif _is_ours(option, stand_in.family):
            value = stand_in.options.get(option, bytes(INT.size))
        else:
            self._source.proceed(call.trapped.id)
            return None
        slot = call.buffers.slot(start, length_at)
        call.buffers.fill(slot, value[: slot.room])
        return 0


def _is_ours(option: tuple[int, int], family: int) -> bool:
    """Return whether an option is kept here, and not by the socket pair.

    Raise for the other levels, so that a program does without UDP's own options, such as segmentation.
    """
    if option[0] == socket.SOL_SOCKET:
        return option in REUSE
    if option[0] == socket.IPPROTO_IP or (option[0], family) == (socket.IPPROTO_IPV6, socket.AF_INET6):
        return True
    raise failure(errno.ENOPROTOOPT)


def _borrow_again(stand_in: StandIn, thread: int, number: int) -> socket.socket:
    """Return a new copy of an inner end that a sweep took for closed, as it does one that is being passed on."""
    fd = borrow_descriptor(thread, number)
    if os.readlink(f"/proc/self/fd/{fd}") != f"socket:[{stand_in.inode}]":
        os.close(fd)
        raise failure(errno.EBADF)
    return socket.socket(fileno=fd)
