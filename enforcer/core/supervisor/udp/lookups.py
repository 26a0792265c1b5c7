"""Carry DNS queries to the proxy, and its replies back.

Invariant: the supervisor never waits for the proxy, which may be waiting for the supervisor.
"""

import select
from collections import deque
from collections.abc import Callable

from enforcer.core.plan.network import DNS_PORT, LOOKUP_TAG
from enforcer.core.startup.light import socket
from enforcer.core.supervisor.loop import Loop
from enforcer.core.supervisor.udp.addresses import Endpoint

_MAX_MESSAGE = 4096
_MAX_WAITING = 8192  # queries, as while the proxy starts
_BATCH = 256


class Lookups:
    """The supervisor's end of the line to the proxy's DNS. A tag says who asked which server, and comes back."""

    def __init__(self, loop: Loop, line: int, deliver: Callable[[int, bytes, Endpoint], None]) -> None:
        """``deliver`` takes a socket's inode, a reply, and the server that it is to come from."""
        self._loop = loop
        self._line = socket.socket(fileno=line)
        self._line.setblocking(False)
        self._deliver = deliver
        self._waiting: deque[bytes] = deque(maxlen=_MAX_WAITING)
        loop.watch(line, self._on_ready)

    def ask(self, inode: int, query: bytes, server: int) -> None:
        self._waiting.append((inode.to_bytes(8) + server.to_bytes(16) + query)[:_MAX_MESSAGE])
        self._send()

    def _send(self) -> None:
        try:
            while self._waiting:
                self._line.send(self._waiting[0])
                self._waiting.popleft()
        except BlockingIOError:
            pass
        except OSError:  # the proxy's death shows on its link
            return
        self._loop.watch(self._line.fileno(), self._on_ready, select.POLLIN | (select.POLLOUT if self._waiting else 0))

    def _on_ready(self, events: int) -> None:
        if events & (select.POLLHUP | select.POLLERR):
            self._loop.forget(self._line.fileno())
            return
        for _ in range(_BATCH):
            try:
                message = self._line.recv(_MAX_MESSAGE)
            except OSError:
                break
            server = Endpoint(int.from_bytes(message[8:LOOKUP_TAG]), DNS_PORT)
            self._deliver(int.from_bytes(message[:8]), message[LOOKUP_TAG:], server)
        if events & select.POLLOUT:
            self._send()
