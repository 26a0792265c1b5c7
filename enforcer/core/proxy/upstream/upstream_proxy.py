"""Reach a host through the upstream proxy, which alone is given the password.

Invariants: a connection carries one tunnel or one request, for the host that was allowed. A response's head, or an
error page, that quotes the encoded credentials is withheld from the sandbox.
"""

import asyncio
import base64
import contextlib
import errno
import html
import socket
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import unquote, unquote_to_bytes

import h11

from enforcer.core.base.inflate import InflateError, inflate
from enforcer.core.policy.match.hosts import join_port
from enforcer.core.policy.network.upstream_proxy import Endpoint
from enforcer.core.proxy.bridges import together
from enforcer.core.proxy.protocols import http
from enforcer.core.proxy.protocols.sniff import MAX_OPENING, sniff
from enforcer.core.proxy.relay import pump, relay

_ANSWER_SECONDS = 30
_MAX_ERROR_PAGE = 1 << 20


class UpstreamProxyConnection:
    """A connection to the upstream proxy, for one host that has been allowed."""

    def __init__(
        self, proxy: socket.socket, endpoint: Endpoint, host: str, port: int, refused: Callable[[str], None]
    ) -> None:
        self._refused = refused
        self._proxy = proxy
        self._loop = asyncio.get_running_loop()
        self._target = join_port(host, port)
        secret = base64.b64encode(unquote_to_bytes(endpoint.credentials))
        self._credentials = [(b"Proxy-Authorization", b"Basic " + secret)] if secret else []
        self._token = secret.decode().rstrip("=")

    async def tunnel(self) -> None:
        request = h11.Request(
            method="CONNECT", target=self._target, headers=[(b"Host", self._target.encode()), *self._credentials]
        )
        await self._loop.sock_sendall(self._proxy, h11.Connection(h11.CLIENT).send(request))
        head = b""
        async with asyncio.timeout(_ANSWER_SECONDS):
            while not head.endswith((b"\n\r\n", b"\n\n")):  # a byte at a time: what follows is the server's
                if len(head) > http.MAX_HEAD or not (more := await self._loop.sock_recv(self._proxy, 1)):
                    raise OSError(errno.EPROTO, "the company proxy gave no answer")
                head += more
        status = head.partition(b" ")[2][:3]
        if not (head.startswith(b"HTTP/1.") and status.startswith(b"2")):
            raise OSError(errno.ECONNREFUSED, self._refusal(status))

    def _refusal(self, status: bytes) -> str:
        hint = "; check its user name and password" if status == b"407" else ""
        self._refused(error := f"the company proxy answered {status.decode('latin-1')}{hint}")
        return error

    async def forward(self, client: socket.socket) -> None:
        """Act as the origin. Upstream proxies commonly tunnel to port 443 alone, so HTTP is sent as a request."""
        try:
            held = await self._opening(client)
            if not (as_request := _forwardable(held)):
                await self.tunnel()
        except (OSError, ValueError) as error:
            message = f"cannot reach {self._target}: {getattr(error, 'strerror', None) or error}"
            await self._loop.sock_sendall(client, http.response(HTTPStatus.BAD_GATEWAY, message))
            return
        if as_request:
            await together(self._send_request(client, held), self._receive(client, held.split(None, 1)[0]))
        else:
            await relay(client, self._proxy, held)

    async def _opening(self, client: socket.socket) -> bytes:
        held = b""
        while not held or sniff(held) is None:
            if not (more := await self._loop.sock_recv(client, MAX_OPENING)):
                raise ConnectionAbortedError(errno.ECONNABORTED, "the request is incomplete")
            held += more
        return held

    async def _send_request(self, client: socket.socket, held: bytes) -> None:
        """Send exactly one request, framed anew: a second would pass unevaluated, and might name any host."""
        reader, writer = h11.Connection(h11.SERVER, 2 * MAX_OPENING), h11.Connection(h11.CLIENT)
        reader.receive_data(held.lstrip(b"\r\n"))
        try:
            while writer.our_state in (h11.IDLE, h11.SEND_BODY):
                event = reader.next_event()
                if isinstance(event, h11.Event):
                    event = self._addressed(event) if isinstance(event, h11.Request) else event
                    with contextlib.suppress(BrokenPipeError):
                        await self._loop.sock_sendall(self._proxy, writer.send(event) or b"")
                else:
                    reader.receive_data(await self._loop.sock_recv(client, MAX_OPENING))
        except h11.ProtocolError:
            raise OSError(errno.EPROTO, "malformed HTTP") from None

    def _addressed(self, request: h11.Request) -> h11.Request:
        names = {name for name, _ in request.headers}
        dropped = [*http.FOR_THE_PROXY, b"connection", b"max-forwards"]
        if b"transfer-encoding" in names:
            dropped.append(b"content-length")
        headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
        target = self._target.removesuffix(":80").encode()
        if b"host" not in names:
            headers.append((b"Host", target))
        headers += [*self._credentials, (b"Connection", b"close")]
        return h11.Request(method=request.method, target=b"http://" + target + request.target, headers=headers)

    async def _receive(self, client: socket.socket, method: bytes) -> None:
        """Pass the response on.

        An error page may be the upstream proxy's own, and quote the request with its password.
        """
        held = b""
        while True:
            while not (end := http.HEAD_END.search(held)):
                if len(held) > http.MAX_HEAD or not (more := await self._loop.sock_recv(self._proxy, http.MAX_HEAD)):
                    return await self._answer(client, HTTPStatus.BAD_GATEWAY, "the company proxy gave no answer")
                held += more
            head, status = held[: end.end()], held.partition(b" ")[2][:3]
            if not status.startswith(b"1") or self._reveals(head):
                break
            await self._loop.sock_sendall(client, head)
            held = held[end.end() :]
        if status == b"407":
            return await self._answer(client, HTTPStatus.BAD_GATEWAY, self._refusal(status))
        vetted = bool(self._token) and not status.startswith(b"2")
        passed = await self._harmless_page(held, method) if vetted else held
        if not passed or self._reveals(head):
            known = next((code for code in HTTPStatus if b"%d" % code == status and code >= 400), None)
            message = "this response is withheld, as it may quote the company proxy's password"
            return await self._answer(client, known or HTTPStatus.BAD_GATEWAY, message)
        await self._loop.sock_sendall(client, http.for_client(passed)[0])
        return client.shutdown(socket.SHUT_WR) if vetted else await pump(self._proxy, client)

    async def _harmless_page(self, held: bytes, method: bytes) -> bytes:
        """Return the whole response that ``held`` begins, or b"" if it holds the password or cannot be searched."""
        reader, body = h11.Connection(h11.CLIENT, 2 * http.MAX_HEAD), b""
        reader.send(h11.Request(method=method, target="/", headers=[("Host", self._target)]))
        reader.receive_data(held)
        encoded = False
        try:
            while not isinstance(event := reader.next_event(), h11.EndOfMessage):
                if isinstance(event, h11.Response):
                    encoded = dict(event.headers).get(b"content-encoding", b"identity") != b"identity"
                elif isinstance(event, h11.Data):
                    body += event.data
                elif event is not h11.NEED_DATA or len(held) > _MAX_ERROR_PAGE:
                    return b""
                else:
                    reader.receive_data(more := await self._loop.sock_recv(self._proxy, http.MAX_HEAD))
                    held += more
            if encoded and body:
                body = inflate(body, _MAX_ERROR_PAGE)
        except (h11.ProtocolError, InflateError):
            return b""
        return b"" if self._reveals(held) or self._reveals(body) else held

    def _reveals(self, data: bytes) -> bool:
        return bool(self._token) and self._token in unquote(html.unescape(data.decode("latin-1")))

    async def _answer(self, client: socket.socket, status: HTTPStatus, message: str) -> None:
        await self._loop.sock_sendall(client, http.response(status, message))
        client.shutdown(socket.SHUT_WR)


def _forwardable(opening: bytes) -> bool:
    """Return whether the bytes can go as a plain request. TRACE cannot: a proxy's answer would echo the password."""
    kind = sniff(opening)
    head = http.parse_head(opening) if kind and kind.is_http else None
    return bool(
        head
        and head.is_for_a_server
        and head.method.upper() not in (b"TRACE", b"CONNECT")
        and all(name != b"upgrade" for name, _ in head.request.headers)
    )
