"""Move bytes between two sockets inside the kernel, with splice."""

import asyncio
import contextlib
import fcntl
import os
import socket
from collections.abc import Callable
from typing import TypeVar

from enforcer.core.proxy.protocols import http

T = TypeVar("T")

_PIPE_BYTES = 1 << 20
_WATCHED_BYTES = 1 << 17
_SPARE_PIPES = 4
_FLAGS = os.SPLICE_F_MOVE | os.SPLICE_F_NONBLOCK

# A flow holds a pipe only while bytes wait in it, so idle connections cost no descriptors beyond their sockets.
_spare: list[tuple[int, int]] = []


def _take_pipe() -> tuple[int, int]:
    if _spare:
        return _spare.pop()
    pipe = os.pipe()
    with contextlib.suppress(OSError):  # past the user's quota a small pipe still works
        fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return pipe


class _Flow:
    """One direction of a relay. ``done`` gets the end of the stream, or the error."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._source, self._sink = source.fileno(), sink.fileno()
        self._pipe: tuple[int, int] | None = None
        self._waiting = 0
        self._stalled = False
        self.done: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(self._source, self._move)

    def _move(self) -> None:
        if self.done.done():
            return
        try:
            pipe = self._pipe = self._pipe or _take_pipe()
            if not self._waiting:
                self._waiting = os.splice(self._source, pipe[1], _PIPE_BYTES, flags=_FLAGS)
                if not self._waiting:
                    self.done.set_result(None)
            while self._waiting:
                self._waiting -= os.splice(pipe[0], self._sink, self._waiting, flags=_FLAGS)
        except BlockingIOError:
            pass
        except OSError as error:
            self.done.set_exception(error)
        if not self._waiting:
            self._release()
        if self._stalled != bool(self._waiting):
            self._unwatch()
            self._stalled = not self._stalled
            if self._stalled:
                self._loop.add_writer(self._sink, self._move)
            else:
                self._loop.add_reader(self._source, self._move)

    def _release(self) -> None:
        if self._pipe and not self._waiting and len(_spare) < _SPARE_PIPES:
            _spare.append(self._pipe)
        else:
            for fd in self._pipe or ():
                os.close(fd)
        self._pipe = None

    def _unwatch(self) -> None:
        if self._stalled:
            self._loop.remove_writer(self._sink)
        else:
            self._loop.remove_reader(self._source)

    def close(self) -> None:
        self._unwatch()
        self._release()


async def pump(source: socket.socket, sink: socket.socket) -> None:
    """Copy until the source ends, then end the sink's stream too. The other direction carries on."""
    flow = _Flow(source, sink)
    try:
        await flow.done
    finally:
        flow.close()
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def pump_watched(source: socket.socket, sink: socket.socket, find: Callable[[bytes], T | None]) -> T | None:
    """Copy as ``pump`` does, but through this process. Stop before a piece with a finding, and return that."""
    loop = asyncio.get_running_loop()
    while data := await loop.sock_recv(source, _WATCHED_BYTES):
        if (found := find(data)) is not None:
            return found
        await loop.sock_sendall(sink, data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
    return None


async def pass_response_head(server: socket.socket, client: socket.socket) -> None:
    """Pass on the head of an HTTP response, marked as the connection's last."""
    loop = asyncio.get_running_loop()
    held: bytes | None = b""
    while held is not None:
        more = await loop.sock_recv(server, http.MAX_HEAD)
        passed, held = http.for_client(held + more) if more else (held, None)
        await loop.sock_sendall(client, passed)
