"""Wait for sockets on one epoll, which the event loop watches as a single descriptor.

The loop's own ``add_reader`` makes about six system calls each time it is used. Here a socket is registered when it is
first waited for, and its registration changes only when an event arrives that nothing waits for.

Invariants: a socket has one ``Watch`` at a time, which is closed before the socket is. A callback may be called when
its socket is not ready.
"""

import asyncio
import select
import socket
from collections.abc import Callable, Collection
from functools import lru_cache, partial

_IN, _OUT = select.EPOLLIN | select.EPOLLRDHUP, select.EPOLLOUT
_ENDINGS = select.EPOLLRDHUP | select.EPOLLERR
_BATCH = 64


class Poller:
    """Calls the watches whose sockets are ready."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.epoll = select.epoll()
        self.watches: dict[int, Watch] = {}
        loop.add_reader(self.epoll.fileno(), self._dispatch)

    def _dispatch(self) -> None:
        for fd, events in self.epoll.poll(0, _BATCH):
            if watch := self.watches.get(fd):
                watch.on_events(events)


poller_of = lru_cache(maxsize=1)(Poller)


class Watch:
    """A non-blocking socket, and what to call while it is readable or writable. Set a callback to None to stop."""

    __slots__ = ("_error", "_events", "_waiter", "ending", "fd", "poller", "reader", "socket", "writer")

    def __init__(self, poller: Poller, watched: socket.socket) -> None:
        self.poller = poller
        self.socket = watched
        self.fd = watched.fileno()
        self.reader: Callable[[], None] | None = None
        self.writer: Callable[[], None] | None = None
        self.ending = False  # the far end has finished in good order, so all that it sent can be read without waiting
        self._events = 0
        self._waiter: asyncio.Future[None] | None = None
        self._error: Exception | None = None

    def on_readable(self, reader: Callable[[], None]) -> None:
        self.reader = reader
        if not self._events & _IN:
            self._register(self._events | _IN)

    def on_writable(self, writer: Callable[[], None]) -> None:
        self.writer = writer
        if not self._events & _OUT:
            self._register(self._events | _OUT)

    def on_events(self, events: int) -> None:
        """Call the callbacks. A hang-up or an error counts as both readable and writable."""
        wanted = (_IN if self.reader else 0) | (_OUT if self.writer else 0)
        if wanted != self._events:
            self._register(wanted)
        if self.reader and events & ~_OUT:
            self.ending = events & _ENDINGS == select.EPOLLRDHUP
            self.reader()
        if self.writer and events & ~_IN:
            self.writer()

    async def receive(self, size: int, deadline: float | None = None) -> bytes:
        """Read from the socket. Raise TimeoutError if nothing has come by ``deadline``, on the loop's clock."""
        loop = self.poller.loop
        while self._error is None:
            try:
                return self.socket.recv(size)
            except BlockingIOError:
                pass
            if deadline is not None and loop.time() >= deadline:
                raise TimeoutError
            self._waiter = loop.create_future()
            self.on_readable(wake := partial(_wake, self._waiter))
            timer = None if deadline is None else loop.call_at(deadline, wake)
            try:
                await self._waiter
            finally:
                self.reader = self._waiter = None
                if timer:
                    timer.cancel()
        raise self._error

    def interrupt(self, error: Exception) -> None:
        """Make ``receive`` raise ``error`` from now on, even if it is waiting."""
        self._error = error
        if self._waiter:
            _wake(self._waiter)

    def close(self) -> None:
        """Stop watching. Closing the socket would not, while a copy of its descriptor is open."""
        self.reader = self.writer = self._error = None
        if self._events:
            self._register(0)

    def _register(self, events: int) -> None:
        epoll, watches = self.poller.epoll, self.poller.watches
        if not events:
            del watches[self.fd]
            epoll.unregister(self.fd)
        elif self._events:
            epoll.modify(self.fd, events)
        else:
            epoll.register(self.fd, events)
            watches[self.fd] = self
        self._events = events


async def writable(sockets: Collection[socket.socket], seconds: float) -> list[socket.socket]:
    """Return the sockets that are writable or have failed, waiting at most ``seconds`` for the first."""
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLOUT)
    if not (ready := poll.poll(0)):
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = loop.call_later(seconds, wake := partial(_wake, waiter))
        watches = [Watch(poller_of(loop), each) for each in sockets]
        try:
            for watch in watches:
                watch.on_writable(wake)
            await waiter
        finally:
            timer.cancel()
            for watch in watches:
                watch.close()
        ready = poll.poll(0)
    fds = dict(ready)
    return [each for each in sockets if each.fileno() in fds]


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
