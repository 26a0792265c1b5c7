"""Move bytes between two sockets: through this process at first, and inside the kernel once they come in bulk.

Invariants: a flow reads nothing more until its sink has taken what it holds. The end of one direction is passed on, and
the other carries on. A byte that a filter has not returned is never sent.
"""

import asyncio
import contextlib
import fcntl
import os
import socket
from collections.abc import Callable

from enforcer.core.proxy.poller import Watch, poller_of

# Takes each piece of a stream, and b"" at its end. Returns what to pass on, and whether it must see the next piece.
Filter = Callable[[bytes], tuple[bytes, bool]]

READ_BYTES = 1 << 16  # from twice this, malloc would map and unmap memory for each read

_PIPE_BYTES = 1 << 20
_SPARE_PIPES = 4
_MORE = int(socket.MSG_MORE)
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
    """One direction of a relay. ``ended`` is called once, with the error if there is one."""

    __slots__ = ("_bulk", "_ended", "_exhausted", "_filter", "_held", "_pipe", "_piped", "_sink", "_source")

    def __init__(
        self, source: Watch, sink: Watch, ended: Callable[[Exception | None], None], filter_: Filter | None = None
    ) -> None:
        self._source, self._sink = source, sink
        self._ended = ended
        self._filter = filter_
        self._held = b""
        self._pipe: tuple[int, int] | None = None
        self._piped = 0  # bytes that wait in the pipe
        self._bulk = self._exhausted = False

    def start(self, held: bytes = b"") -> None:
        """Send ``held``, and then whatever the source says."""
        self._held = held
        self._source.on_readable(self._move)
        if held:
            self._move()

    def _move(self) -> None:
        try:
            while self._advance():
                pass
            if self._held or self._piped:
                self._source.reader = None
                self._sink.on_writable(self._move)
                return
            if self._pipe:
                self._release()
            if not self._exhausted:
                if self._sink.writer:
                    self._sink.writer = None
                    self._source.on_readable(self._move)
                return
        except Exception as error:
            self.stop()
            self._ended(error)
            return
        self.stop()
        try:  # noqa: SIM105  (``suppress`` costs three calls)
            self._sink.socket.shutdown(socket.SHUT_WR)
        except OSError:
            pass
        self._ended(None)

    def _advance(self) -> bool:
        """Read a piece unless one is held, and write what is held. Return whether to do so again at once."""
        source, sink = self._source, self._sink
        try:
            if not (self._held or self._piped):
                self._read()
            # The last bytes of a stream share a packet with its end.
            last = source.ending and not (self._bulk or self._filter or self._exhausted)
            while self._held:
                self._held = self._held[sink.socket.send(self._held, _MORE if last else 0) :]
            while self._pipe and self._piped:
                self._piped -= os.splice(self._pipe[0], sink.fd, self._piped, flags=_FLAGS)
        except BlockingIOError:
            return False
        return last

    def _read(self) -> None:
        if self._bulk:
            self._pipe = self._pipe or _take_pipe()
            self._piped = os.splice(self._source.fd, self._pipe[1], _PIPE_BYTES, flags=_FLAGS)
            self._exhausted = not self._piped
            return
        data = self._source.socket.recv(READ_BYTES)
        self._exhausted = not data
        if self._filter:
            self._held, goes_on = self._filter(data)
            self._filter = self._filter if goes_on else None
        else:
            self._held, self._bulk = data, len(data) == READ_BYTES

    def _release(self) -> None:
        if self._pipe and not self._piped and len(_spare) < _SPARE_PIPES:
            _spare.append(self._pipe)
        else:
            for fd in self._pipe or ():
                os.close(fd)
        self._pipe = None

    def stop(self) -> None:
        self._source.reader = self._sink.writer = None
        if self._pipe:
            self._release()


class Relay:
    """Both directions between a client and a server. The first to fail ends the other.

    The server is heard at once, since it may speak first. The client is not read until ``finish``.
    """

    def __init__(self, client: Watch, server: socket.socket) -> None:
        self._client, self._server = client, Watch(client.poller, server)
        self._flows: list[_Flow] = []
        self._unfinished = 2
        self._error: Exception | None = None
        self._done: asyncio.Future[None] = client.poller.loop.create_future()
        self._sent: Callable[[], None] | None = None

    def start(self, responses: Filter | None = None) -> None:
        """Pass on what the server says. If that fails, so does the client's ``receive``."""
        self._flows.append(flow := _Flow(self._server, self._client, self._on_end, responses))
        flow.start()

    async def finish(
        self, held: bytes = b"", requests: Filter | None = None, sent: Callable[[], None] | None = None
    ) -> None:
        """Pass on ``held`` and what the client says next, until both directions end.

        ``sent`` is called once the last of the client's bytes is on its way.
        """
        if self._error is None:
            self._sent = sent
            self._flows.append(flow := _Flow(self._client, self._server, self._on_sent, requests))
            flow.start(held)
            await self._done
        if self._error:
            raise self._error

    def close(self) -> None:
        self._stop()
        self._server.close()
        self._error = None  # whose traceback refers to this object

    def _stop(self) -> None:
        while self._flows:
            self._flows.pop().stop()

    def _on_sent(self, error: Exception | None) -> None:
        if isinstance(error, BrokenPipeError):  # a server may answer and hang up early; its answer must get through
            error = None
        if self._sent and error is None:
            self._sent()
        self._on_end(error)

    def _on_end(self, error: Exception | None) -> None:
        self._unfinished -= 1
        if error:
            self._error = error
            self._stop()
            self._client.interrupt(error)
        if (error or not self._unfinished) and not self._done.done():
            self._done.set_result(None)


async def relay(client: socket.socket, server: socket.socket, held: bytes = b"") -> None:
    """Copy both ways until both directions end. ``held`` has been read from the client."""
    with (
        contextlib.closing(Watch(poller_of(asyncio.get_running_loop()), client)) as watch,
        contextlib.closing(Relay(watch, server)) as both,
    ):
        both.start()
        await both.finish(held)


async def pump(source: socket.socket, sink: socket.socket) -> None:
    """Copy one way until the source ends, then end the sink's stream too."""
    loop = asyncio.get_running_loop()
    ends: asyncio.Queue[Exception | None] = asyncio.Queue()
    with (
        contextlib.closing(Watch(poller_of(loop), source)) as reading,
        contextlib.closing(Watch(poller_of(loop), sink)) as writing,
    ):
        flow = _Flow(reading, writing, ends.put_nowait)
        try:
            flow.start()
            if error := await ends.get():
                raise error
        finally:
            flow.stop()
