"""One TCP connection from the sandbox, from its first byte to its last."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import TypeVar

from enforcer.policy.hosts import join_port
from enforcer.proxy import http, tls
from enforcer.proxy.bridges import Bridges, together
from enforcer.proxy.relay import pass_response_head, pump
from enforcer.proxy.router import Opened, Wish
from enforcer.proxy.sniff import MAX_OPENING, Opening, sniff
from enforcer.proxy.warden import DeniedError, Warden

T = TypeVar("T")

_SO_ORIGINAL_DST = 80
_GLANCE_SECONDS = 0.3  # for a client that speaks first to do so


def original_destination(client: socket.socket) -> tuple[str, int]:
    """Where a connection was going when nftables brought it here."""
    if client.family == socket.AF_INET:
        original = client.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)
        address = socket.inet_ntop(socket.AF_INET, original[4:8])
    else:
        original = client.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
        address = socket.inet_ntop(socket.AF_INET6, original[8:24])
    return address, int.from_bytes(original[2:4])


class Connection:
    def __init__(self, client: socket.socket, warden: Warden, sent: Callable[[], None]) -> None:
        """``sent`` is called once the last of the client's bytes is on its way to the server."""
        self._client = client
        self._warden = warden
        self._sent = sent
        self._loop = asyncio.get_running_loop()
        self._seconds = warden.network.handshake_seconds
        self._bridges = Bridges()
        self._held = b""  # read from the client and not yet passed on
        self._speaks_http: bool | None = None  # and so can be told why it is refused; None until that is known

    async def bound_for(self, address: str, port: int) -> None:
        await self._serve(self._direct(address, port))

    async def proxied(self) -> None:
        """Its client honours the proxy variables."""
        self._speaks_http = True
        await self._serve(self._proxied())

    async def _direct(self, address: str, port: int) -> None:
        await self._warden.identify([address], port)
        host, *others = self._warden.meanings(address, port)
        if others and (opening := await self._glance()):
            claims = (self._warden.host(claim, port) for claim in opening.claims)
            host = next((claim for claim in claims if claim in others), host)
        await self._tunnel(host, port)

    async def _proxied(self) -> None:
        try:
            async with asyncio.timeout(self._seconds):
                head = await self._read(http.parse_head)
            if head is None:
                return
            dialled, port = head.destination()
            claims = [] if head.is_tunnel else head.claims()
        except ValueError as error:
            raise self._warden.malformed("", 0, error) from None
        await self._warden.identify([dialled, *claims], port)
        host = self._warden.meanings(dialled, port)[0]
        if head.is_tunnel:
            self._held = head.rest
            await self._tunnel(host, port, http.ESTABLISHED)
            return
        with (await self._dial(host, port, Wish(self._bridges, plain_http=True), claims)).socket as upstream:
            self._held = head.for_origin()
            await self._relay(upstream, None, pass_response_head(upstream, self._client))

    async def _tunnel(self, host: str, port: int, greeting: bytes = b"") -> None:
        if self._warden.ends_tls(host, port):
            await self._greet(greeting)
            await self._rewriting(host, port)
            return
        with (await self._dial(host, port, Wish(self._bridges))).socket as upstream:
            await self._greet(greeting)
            await self._relay(upstream, self._vet_opening(host, port))

    async def _greet(self, greeting: bytes) -> None:
        if greeting:
            await self._loop.sock_sendall(self._client, greeting)
            self._speaks_http = None

    async def _rewriting(self, host: str, port: int) -> None:
        """The hello is answered last, so that it can still go to the original untouched if the redirect fails."""
        async with asyncio.timeout(self._seconds):
            claims = await self._vet_opening(host, port)
        if not self._held:
            return
        secure = tls.looks_like_tls(self._held)
        try:
            wish = Wish(self._bridges, protocols=tls.protocols(self._held) if secure else ())
        except ValueError as error:
            raise self._warden.malformed(host, port, error) from None
        upstream, protocol = await self._dial(host, port, wish)
        with upstream:
            if protocol is None or not secure:
                await self._relay(upstream, None)
                return
            name = self._warden.host(claims[0], port) if claims else host
            with await self._warden.router.accept_tls(self._client, self._held, name, protocol, wish) as inside:
                inner = Connection(inside, self._warden, lambda: None)
                await inner._explaining(inner._relay(upstream, inner._vet_opening(host, port)))

    async def _dial(self, host: str, port: int, wish: Wish, claims: Sequence[str] = ()) -> Opened:
        try:
            return await self._warden.dial(host, port, wish, claims)
        except OSError as error:
            if self._speaks_http:
                message = f"cannot reach {join_port(host, port)}: {error.strerror or 'timed out'}"
                await self._say(http.response(HTTPStatus.BAD_GATEWAY, message))
            raise

    async def _vet_opening(self, host: str, port: int) -> list[str]:
        try:
            opening = await self._read(sniff)
        except ValueError as error:
            self._speaks_http = False
            raise self._warden.malformed(host, port, error) from None
        if opening is None:
            return []
        self._speaks_http = opening.is_http
        await self._warden.identify(opening.claims, port)
        self._warden.check_claims(host, port, opening.claims)
        return opening.claims

    async def _glance(self) -> Opening | None:
        with contextlib.suppress(ValueError, OSError):
            async with asyncio.timeout(_GLANCE_SECONDS):
                return await self._read(sniff)
        return None

    async def _read(self, parse: Callable[[bytes], T | None]) -> T | None:
        """Hold the client's bytes until they parse. None if its stream ends first, having asked for nothing."""
        self._held = self._held or await self._loop.sock_recv(self._client, MAX_OPENING)
        if not self._held or (parsed := parse(self._held)) is not None:
            return parsed if self._held else None
        async with asyncio.timeout(self._seconds):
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
        self, upstream: socket.socket, vetting: Awaitable[object] | None, preface: Awaitable[None] | None = None
    ) -> None:
        """The server is heard at once, since in many protocols it speaks first. The client waits to be vetted."""

        async def send() -> None:
            if vetting:
                await vetting
            # A server may answer and hang up without reading it all; its answer must still get through.
            with contextlib.suppress(BrokenPipeError):
                await self._loop.sock_sendall(upstream, self._held)
                await pump(self._client, upstream)
            if not self._bridges:  # which may still hold some
                self._sent()

        async def receive() -> None:
            if preface:
                await preface
            await pump(upstream, self._client)

        await together(send(), receive())

    async def _serve(self, serving: Awaitable[None]) -> None:
        complete = False
        try:
            complete = await self._explaining(serving)
        finally:
            await self._bridges.close(complete)

    async def _explaining(self, serving: Awaitable[None]) -> bool:
        """A denial is a 403 to a client that speaks HTTP. To others, like any failure, it is a reset."""
        try:
            await serving
            return True
        except DeniedError as denied:
            if self._speaks_http is None:
                self._speaks_http = bool((opening := await self._glance()) and opening.is_http)
            if self._speaks_http:
                with contextlib.suppress(OSError):
                    await self._say(http.refusal(denied.verdict))
                return False
        except OSError:
            pass
        self._client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return False

    async def _say(self, response: bytes) -> None:
        """Closing on unread bytes would reset the connection and lose the response, so read them first."""
        await self._loop.sock_sendall(self._client, response)
        self._client.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):
            async with asyncio.timeout(1):
                while await self._loop.sock_recv(self._client, MAX_OPENING):
                    pass
