"""One end of a TLS connection, on a socket from which some bytes may already have been read."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable
from typing import TypeVar

from enforcer.core.proxy.bridges import together

T = TypeVar("T")

_CHUNK = 1 << 16


class TlsSession:
    """Speaks TLS on one socket, and relays the plain bytes to and from another."""

    def __init__(self, peer: socket.socket, context: ssl.SSLContext, server: str = "", received: bytes = b"") -> None:
        """With the name of a ``server`` this is the client's end."""
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, not server, server or None)
        self._incoming.write(received)
        self._sending = asyncio.Lock()

    async def handshake(self, seconds: float) -> str:
        """Do the handshake, and return the application protocol agreed on, if any."""
        async with asyncio.timeout(seconds):
            await self._drive(self._tls.do_handshake)
        return self._tls.selected_alpn_protocol() or ""

    async def carry(self, plain: socket.socket) -> None:
        await together(self._decrypt(plain), self._encrypt(plain))

    async def _decrypt(self, plain: socket.socket) -> None:
        with contextlib.suppress(ssl.SSLEOFError, ssl.SSLZeroReturnError):
            while data := await self._drive(lambda: self._tls.read(_CHUNK)):
                with contextlib.suppress(BrokenPipeError):  # what is on its way out must still get through
                    await self._loop.sock_sendall(plain, data)
        plain.shutdown(socket.SHUT_WR)

    async def _encrypt(self, plain: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            while data := await self._loop.sock_recv(plain, _CHUNK):
                self._tls.write(data)
                await self._flush()
        # Saying goodbye also reads, and would take the other direction's data for a violation.
        unread = self._incoming.read()
        with contextlib.suppress(ssl.SSLError):
            self._tls.unwrap()
        self._incoming.write(unread)
        with contextlib.suppress(OSError):
            await self._flush()
            self._peer.shutdown(socket.SHUT_WR)

    async def _drive(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._flush()
            if not (data := await self._loop.sock_recv(self._peer, _CHUNK)):
                raise ssl.SSLEOFError(0, "the connection ended inside TLS")
            self._incoming.write(data)

    async def _flush(self) -> None:
        if self._outgoing.pending:
            async with self._sending:
                await self._loop.sock_sendall(self._peer, self._outgoing.read())
