"""The socket pair that stands in for one UDP socket.

Invariant: nothing here blocks. The sandbox shares the inner end, and with it O_NONBLOCK, so each call says so itself.
"""

import contextlib
import os
import select
from collections import deque
from collections.abc import Callable, Iterator

from enforcer.core.linux import sockets
from enforcer.core.startup.light import socket
from enforcer.core.supervisor.udp.addresses import ANY_IPV4, ANY_IPV6, WILDCARDS, Endpoint, is_ipv4, loopback_like

IPV6_ONLY = (socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
REUSE = ((socket.SOL_SOCKET, socket.SO_REUSEADDR), (socket.SOL_SOCKET, socket.SO_REUSEPORT))

_MAX_DATAGRAM = 1 << 16
_MAX_QUEUED = 1024  # more than a socket pair holds


class StandIn:
    """A UDP socket's addresses, options and queue.

    Datagrams wait in the inner end, so that poll, read and write need no trap. Their sources wait here.
    """

    def __init__(self, family: int, blocking: bool) -> None:
        inner, self._outer = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        inner.setblocking(blocking)
        self.inner: socket.socket | None = inner  # our copy, through which a trapped receive is served
        self.inode = os.fstat(inner.fileno()).st_ino
        self.fd = self._outer.fileno()
        self.family = family
        self.bound = Endpoint(ANY_IPV4 if family == socket.AF_INET else ANY_IPV6, 0)
        self.peer: Endpoint | None = None
        self.options: dict[tuple[int, int], bytes] = {}
        self.receivers: list[Callable[[], bool]] = []  # blocked calls; each tries again, and says if it is over
        self._sources: deque[tuple[int, Endpoint]] = deque(maxlen=_MAX_QUEUED)  # with the hash of each datagram

    def has(self, option: tuple[int, int]) -> bool:
        return any(self.options.get(option, b""))

    def covers(self, address: int) -> bool:
        """Return whether the socket is bound to an address, or to a wildcard that includes it."""
        if self.bound.address == ANY_IPV6:
            return not (is_ipv4(address) and self.has(IPV6_ONLY))
        return is_ipv4(address) if self.bound.address == ANY_IPV4 else address == self.bound.address

    def source_for(self, destination: Endpoint) -> Endpoint:
        if self.bound.address in WILDCARDS:
            return Endpoint(loopback_like(destination.address), self.bound.port)
        return self.bound

    def deliver(self, data: bytes, source: Endpoint) -> None:
        """Queue a datagram, or drop it if the queue is full."""
        if self.inner and not sockets.is_readable(self.inner.fileno(), 0):
            self._sources.clear()
        with contextlib.suppress(OSError):
            self._outer.send(data, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            self._sources.append((hash(data), source))
        while self.receivers and self.receivers[0]():
            del self.receivers[0]

    def receive(self, peek: bool) -> tuple[bytes, Endpoint]:
        """Return the next datagram and its source, or raise BlockingIOError."""
        assert self.inner
        data = self.inner.recv(_MAX_DATAGRAM, socket.MSG_DONTWAIT | (socket.MSG_PEEK if peek else 0))
        while self._sources and self._sources[0][0] != hash(data):  # an untrapped read has taken that datagram
            self._sources.popleft()
        if not self._sources:
            return data, self.peer or Endpoint(self.bound.address, 0)
        return data, (self._sources[0] if peek else self._sources.popleft())[1]

    def written(self) -> Iterator[bytes]:
        """Yield what the sandbox has sent without a trap. Raise EOFError once it can send no more."""
        for _ in range(_MAX_QUEUED):
            try:
                data = self._outer.recv(_MAX_DATAGRAM, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except ConnectionResetError:  # it was closed with datagrams unread
                continue
            if not data and sockets.is_ready(self.fd, select.POLLRDHUP, 0):
                raise EOFError
            yield data

    def release(self) -> None:
        """Close our copy of the inner end, so that the outer end shows whether anyone else has one."""
        if self.inner:
            self.inner.close()
        self.inner = None

    def close(self) -> None:
        self._outer.close()
        while self.receivers:
            self.receivers.pop()()  # each now reads the end of the file
        self.release()
