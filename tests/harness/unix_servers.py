"""Unix sockets that stand for the host's. Each tells whether a client has reached it."""

import contextlib
import os
import socket

import pytest

from tests.harness.attempts import prepare, python
from tests.harness.machine import UID

__all__ = ["serve"]


class Server:
    def __init__(self, address, kind=socket.SOCK_STREAM):
        self.socket = socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK)
        self.socket.bind(address)
        if not address.startswith("\0"):
            os.chown(address, UID, UID)
        if kind == socket.SOCK_STREAM:
            self.socket.listen()
        self._take = self.socket.accept if kind == socket.SOCK_STREAM else lambda: self.socket.recv(1)
        use = f"connect({address!r})" if kind == socket.SOCK_STREAM else f"sendto(b'x', {address!r})"
        self.client = python(f"import socket; socket.socket(socket.AF_UNIX, {int(kind)}).{use}")

    def reached(self):
        with contextlib.suppress(BlockingIOError):
            return bool(self._take())
        return False


@pytest.fixture
def serve(box):
    """Start a server, and show that an unconfined client reaches it."""
    with contextlib.ExitStack() as stack:

        def start(address, kind=socket.SOCK_STREAM):
            server = Server(str(address), kind)
            stack.enter_context(server.socket)
            prepare(box, server.client)
            assert server.reached()
            return server

        yield start
