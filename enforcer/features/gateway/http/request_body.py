"""Read a request's body, check it, and hand it on.

- Every chunk is searched for other routes' fake keys before it is sent.
- Under ``[dlp]`` a body is read whole before any of it is sent, or else refused.
- A body that is held whole counts against the gateway's memory budget.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from enforcer.core.base.inflate import InflateError, TooLargeError, inflate
from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.features.gateway.audit_record import RequestRecord
from enforcer.features.gateway.errors import GatewayError, RefusalError, malformed
from enforcer.features.gateway.http.request_head import Headers
from enforcer.features.gateway.http.route_state import RouteState
from enforcer.features.gateway.keys.leaks import LeakScanner
from enforcer.features.gateway.usage import model_named

_HELD = 1 << 20  # a body up to this size is evaluated whole, before any of it is sent


class RequestBody:
    """The body of one request, on its way to the upstream."""

    def __init__(
        self, request: web.BaseRequest, route_state: RouteState, record: RequestRecord, timeout: float
    ) -> None:
        """``timeout`` is how many seconds the client may stay silent."""
        self._request = request
        self._route_state = route_state
        self._record = record
        self._timeout = timeout
        self._leak_scanner = LeakScanner(route_state.leaks)
        self.encoding = ",".join(request.headers.getall("Content-Encoding", ())).strip().lower()
        self.failure: GatewayError | None = None  # aiohttp would report it as the upstream's

    async def body(self, sent: Headers, reserve: Callable[[int], None]) -> bytes | AsyncIterator[bytes] | None:
        """Return the checked body: whole, as a stream if it is large, or None. ``sent`` are its headers."""
        request, route_state = self._request, self._route_state
        if request.headers.get("Transfer-Encoding", "chunked").lower() != "chunked":
            raise malformed("the only transfer encoding that the gateway reads is chunked")
        if not request.body_exists:
            return None
        limit = route_state.dlp_filter.limit if route_state.dlp_filter else _HELD
        if route_state.dlp_filter and (request.content_length or 0) > limit:
            raise _too_large(limit)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        held = bytearray()
        while len(held) <= limit and (chunk := await self._next()):
            reserve(len(chunk))
            held += chunk
        body = bytes(held)
        if len(body) > limit:
            if route_state.dlp_filter:
                raise _too_large(limit)
            self._check(body, sent)
            return self._rest(body, sent)
        if route_state.dlp_filter and self.encoding not in ("", "identity"):
            body, self.encoding = _inflated(body, self.encoding, limit), ""
            reserve(len(body))
            route_state.note_leak(route_state.leaks.find(body), self._record)
        self._check(body, sent)
        return await route_state.dlp_filter.apply(body, self._record) if route_state.dlp_filter else body

    def _check(self, body: bytes, sent: Headers) -> None:
        if self._route_state.route.provider:
            self._record.model = self._record.model or model_named(body[:_HELD])
        elif self._request.method == "POST":  # the only method that web frameworks let a field override
            self._route_state.request_head.check_body(body, sent)

    async def _rest(self, chunk: bytes, sent: Headers) -> AsyncIterator[bytes]:
        try:
            while chunk:
                yield chunk
                before, chunk = chunk[-128:], await self._next()
                self._check(before + chunk, sent)
        except GatewayError as failure:
            self.failure = failure
            raise

    async def _next(self) -> bytes:
        content = self._request.content
        try:
            chunk = content.read_nowait()
            if not (chunk or content.at_eof()):
                async with asyncio.timeout(self._timeout):
                    chunk = await content.readany()
        except TimeoutError:
            stalled = f"the request's body has stalled for {self._timeout} s, which is network.handshake_seconds"
            raise malformed(stalled, HTTPStatus.REQUEST_TIMEOUT) from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise malformed("the request's body is not framed as its head says") from None
        self._record.request_bytes += len(chunk)
        self._route_state.note_leak(self._leak_scanner.find(chunk), self._record)
        return chunk


def _inflated(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in ("gzip", "deflate"):
        reason = "[dlp] cannot read a body that is compressed other than by gzip or deflate"
        raise RefusalError(Verdict(DENY, "dlp", reason), HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    try:
        return inflate(body, limit)
    except TooLargeError:
        raise _too_large(limit) from None
    except InflateError:
        raise malformed(f"the request's body is not one {encoding} stream") from None


def _too_large(limit: int) -> RefusalError:
    reason = f"the request is larger than the {limit / (1 << 20):g} MiB that [dlp] reads"
    return RefusalError(Verdict(DENY, "dlp", reason), HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
