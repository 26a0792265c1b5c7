"""Open connections, so that a slow server or a dead address never holds up another."""

import contextlib
import errno
import os
import socket
import time
from collections.abc import Callable, Iterator

from enforcer.core.proxy.poller import writable

MakeSocket = Callable[[int], socket.socket]  # a non-blocking one, from an address family

_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25  # that an address has before the next one is tried beside it (RFC 8305)
_NON_BLOCKING_STREAM = socket.SOCK_STREAM | socket.SOCK_NONBLOCK


@contextlib.contextmanager
def closed_on_error(connection: socket.socket) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


def new_socket(family: int) -> socket.socket:
    return socket.socket(family, _NON_BLOCKING_STREAM)


async def connect(addresses: list[str], port: int, make: MakeSocket = new_socket) -> socket.socket:
    """Return a connection to the first of the addresses to answer. If none does, raise the first address's error."""
    untried = addresses[::-1]
    attempts: dict[socket.socket, str] = {}
    errors: dict[str, OSError] = {}
    deadline = time.monotonic() + _CONNECT_SECONDS
    try:
        while untried or attempts:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            if untried:
                address = untried.pop()
                try:
                    attempts[_begin(address, port, make)] = address
                except OSError as error:
                    errors[address] = error
                    continue
            for upstream in await writable(attempts, min(left, _HEAD_START_SECONDS) if untried else left):
                code = upstream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                address = attempts.pop(upstream)
                if not code:
                    return upstream
                errors[address] = OSError(code, os.strerror(code))
                upstream.close()
        raise errors[addresses[0]]
    finally:
        for upstream in attempts:
            upstream.close()


def _begin(address: str, port: int, make: MakeSocket) -> socket.socket:
    """Return a socket that has begun to connect."""
    upstream = make(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if (code := upstream.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))
    except BaseException:
        upstream.close()
        raise
    return upstream
