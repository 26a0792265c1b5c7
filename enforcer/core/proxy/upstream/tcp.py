"""Resolve names and open connections, so that a slow lookup or server never holds up another."""

import asyncio
import contextlib
import errno
import os
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from enforcer.core.linux import sockets

MakeSocket = Callable[[int], socket.socket]  # from an address family

_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25  # that an address has before the next one is tried beside it (RFC 8305)
_LOOKUP_WAIT_SECONDS = 1
_LOOKUP_KEPT_SECONDS = 60
_MAX_LOOKUPS = 1024

# The event loop's own getaddrinfo runs two at a time, and its sock_connect waits in the same queue.
_resolvers = ThreadPoolExecutor(32)


@contextlib.contextmanager
def closed_on_error(connection: socket.socket) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


async def resolve(name: str, port: int) -> list[str]:
    loop = asyncio.get_running_loop()
    found = await loop.run_in_executor(_resolvers, socket.getaddrinfo, name.encode(), port, 0, socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class LookupCache:
    """Lookups that need not answer. A name is waited for briefly and once a minute, however many connections ask."""

    def __init__(self) -> None:
        self._lookups: dict[str, tuple[float, asyncio.Task[list[str]]]] = {}

    async def addresses(self, name: str) -> list[str]:
        now = time.monotonic()
        if name not in self._lookups or now - self._lookups[name][0] > _LOOKUP_KEPT_SECONDS:
            if len(self._lookups) >= _MAX_LOOKUPS:
                del self._lookups[next(iter(self._lookups))]
            self._lookups[name] = now, asyncio.create_task(self._look_up(name))
        started, lookup = self._lookups[name]
        await asyncio.wait([lookup], timeout=max(0, started + _LOOKUP_WAIT_SECONDS - now))
        return lookup.result() if lookup.done() else []

    async def _look_up(self, name: str) -> list[str]:
        try:
            return await resolve(name, 0)
        except OSError:
            return []


async def connect(addresses: list[str], port: int, make: MakeSocket = socket.socket) -> socket.socket:
    """Return a connection to the first of the addresses to answer. If none does, raise the first address's error."""
    if len(addresses) == 1:
        return await _attempt(addresses[0], port, make)
    waiting = list(addresses)
    attempts: list[asyncio.Task[socket.socket]] = []
    winner = None
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            while winner is None and (waiting or not all(attempt.done() for attempt in attempts)):
                if waiting:
                    attempts.append(asyncio.create_task(_attempt(waiting.pop(0), port, make)))
                done, _ = await asyncio.wait(
                    [attempt for attempt in attempts if not attempt.done()],
                    timeout=_HEAD_START_SECONDS if waiting else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                winner = next((attempt for attempt in done if not attempt.exception()), None)
        return (winner or attempts[0]).result()
    finally:
        for attempt in attempts:
            if attempt is not winner and not attempt.cancel() and not attempt.exception():
                attempt.result().close()


async def _attempt(address: str, port: int, make: MakeSocket) -> socket.socket:
    upstream = make(socket.AF_INET6 if ":" in address else socket.AF_INET)
    with closed_on_error(upstream):
        upstream.setblocking(False)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if (code := upstream.connect_ex((address, port))) == errno.EINPROGRESS:
            if not sockets.is_writable(upstream.fileno(), 0):
                await _writable(upstream.fileno())
            code = upstream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    return upstream


async def _writable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_writer(fd, ready.set)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await ready.wait()
    finally:
        loop.remove_writer(fd)
