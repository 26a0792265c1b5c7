"""One TCP connection from the sandbox, from its first byte to its last."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from enforcer.policy.hosts import join_port
from enforcer.proxy import http
from enforcer.proxy.relay import pump
from enforcer.proxy.sniff import MAX_OPENING, sniff
from enforcer.proxy.warden import DeniedError, Warden

T = TypeVar("T")

_SO_ORIGINAL_DST = 80
_OPENING_SECONDS = 30  # to finish a first message, once it has begun
_EXPLAIN_SECONDS = 0.3  # for a refused client to show that it speaks HTTP


class Connection:
    def __init__(self, client: socket.socket, warden: Warden) -> None:
        self._client = client
        self._warden = warden
        self._loop = asyncio.get_running_loop()
        self._held = b""  # read from the client and not yet passed on
        self._speaks_http: bool | None = None  # and so can be told why it is refused; None until that is known
        self.sending = True  # until the last of the client's bytes is on its way to the server

    async def transparent(self) -> None:
        """nftables brought it here, and remembers where it was going."""
        if self._client.family == socket.AF_INET:
            original = self._client.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)
            address = socket.inet_ntop(socket.AF_INET, original[4:8])
        else:
            original = self._client.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
            address = socket.inet_ntop(socket.AF_INET6, original[8:24])
        await self.bound_for(address, int.from_bytes(original[2:4]))

    async def local(self) -> None:
        """It came to a port that stands for the same port on the host's loopback."""
        await self.bound_for(*self._client.getsockname()[:2])

    async def bound_for(self, address: str, port: int) -> None:
        await self._explaining(self._direct(address, port))

    async def proxied(self) -> None:
        """Its client honours the proxy variables."""
        self._speaks_http = True
        await self._explaining(self._proxied())

    async def _direct(self, address: str, port: int) -> None:
        host = self._warden.host(address, port)
        with await self._dial(host, port, []) as upstream:
            await self._relay(upstream, self._vet_opening(host, port))

    async def _proxied(self) -> None:
        try:
            if (head := await self._read(http.parse_head)) is None:
                return
            dialled, port = head.destination()
            claims = [] if head.is_tunnel else head.claims()
        except ValueError as error:
            raise self._warden.malformed("", 0, error) from None
        host = self._warden.host(dialled, port)
        with await self._dial(host, port, claims) as upstream:
            if head.is_tunnel:
                await self._loop.sock_sendall(self._client, http.ESTABLISHED)
                self._held, self._speaks_http = head.rest, None
                await self._relay(upstream, self._vet_opening(host, port))
            else:
                self._held = head.for_origin()
                await self._relay(upstream, None, self._pass_response_head(upstream))

    async def _dial(self, host: str, port: int, claims: list[str]) -> socket.socket:
        try:
            return await self._warden.dial(host, port, claims)
        except OSError as error:
            if self._speaks_http:
                message = f"cannot reach {join_port(host, port)}: {error.strerror or 'timed out'}"
                await self._say(http.response(HTTPStatus.BAD_GATEWAY, message))
            raise

    async def _vet_opening(self, host: str, port: int) -> None:
        try:
            opening = await self._read(sniff)
        except ValueError as error:
            self._speaks_http = False
            raise self._warden.malformed(host, port, error) from None
        if opening:
            self._speaks_http = opening.is_http
            self._warden.check_claims(host, port, opening.claims)

    async def _pass_response_head(self, upstream: socket.socket) -> None:
        held: bytes | None = b""
        while held is not None:
            more = await self._loop.sock_recv(upstream, http.MAX_HEAD)
            passed, held = http.for_client(held + more) if more else (held, None)
            await self._loop.sock_sendall(self._client, passed)

    async def _read(self, parse: Callable[[bytes], T | None]) -> T | None:
        """Hold the client's bytes until they parse. None if its stream ends first, having asked for nothing."""
        self._held = self._held or await self._loop.sock_recv(self._client, MAX_OPENING)
        if not self._held or (parsed := parse(self._held)) is not None:
            return parsed if self._held else None
        async with asyncio.timeout(_OPENING_SECONDS):
            while more := await self._loop.sock_recv(self._client, MAX_OPENING):
                self._held += more
                if (parsed := parse(self._held)) is not None:
                    return parsed
                if len(self._held) > MAX_OPENING:
                    raise ValueError("the request's head is too long")
        if b"\n" in self._held.strip():  # a lenient server would act on what there is
            raise ValueError("the connection ended inside its first message")
        return None

    async def _relay(
        self, upstream: socket.socket, vetting: Awaitable[None] | None, preface: Awaitable[None] | None = None
    ) -> None:
        """The server is heard at once, since in many protocols it speaks first. The client waits to be vetted."""

        async def send() -> None:
            if vetting:
                await vetting
            # A server may answer and hang up without reading it all; its answer must still get through.
            with contextlib.suppress(BrokenPipeError):
                await self._loop.sock_sendall(upstream, self._held)
                await pump(self._client, upstream)
            self.sending = False

        async def receive() -> None:
            if preface:
                await preface
            await pump(upstream, self._client)

        flows = [asyncio.ensure_future(send()), asyncio.ensure_future(receive())]
        try:
            await asyncio.gather(*flows)
        except BaseException:
            for flow in flows:
                flow.cancel()
            await asyncio.wait(flows)
            raise

    async def _explaining(self, serving: Awaitable[None]) -> None:
        """A denial is a 403 to a client that speaks HTTP. To others, like any failure, it is a reset."""
        try:
            await serving
            return
        except DeniedError as denied:
            if self._speaks_http is None:
                with contextlib.suppress(ValueError, OSError):
                    async with asyncio.timeout(_EXPLAIN_SECONDS):
                        opening = await self._read(sniff)
                    self._speaks_http = bool(opening and opening.is_http)
            if self._speaks_http:
                await self._say(http.refusal(denied.verdict))
                return
        except OSError:
            pass
        self._client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def _say(self, response: bytes) -> None:
        """Closing on unread bytes would reset the connection and lose the response, so read them first."""
        await self._loop.sock_sendall(self._client, response)
        self._client.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):
            async with asyncio.timeout(1):
                while await self._loop.sock_recv(self._client, MAX_OPENING):
                    pass
