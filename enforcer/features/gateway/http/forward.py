"""Carry one request that has been allowed to its upstream, and bring the response back."""

from collections.abc import AsyncIterator
from http import HTTPStatus

from aiohttp import web

from enforcer.features.gateway.audit_record import RequestRecord
from enforcer.features.gateway.errors import GatewayError
from enforcer.features.gateway.http.hooks import ResponseHooks
from enforcer.features.gateway.http.pool import DeclinedError
from enforcer.features.gateway.http.request_body import RequestBody
from enforcer.features.gateway.http.request_head import Headers
from enforcer.features.gateway.http.response import ResponseBody
from enforcer.features.gateway.http.route_state import RouteState
from enforcer.features.gateway.http.websockets import WebSocketRelay, is_upgrade
from enforcer.features.gateway.usage import estimate


class Forwarder:
    def __init__(
        self,
        request: web.BaseRequest,
        route_state: RouteState,
        record: RequestRecord,
        timeout: float,
        inspection: ResponseHooks | None = None,
    ) -> None:
        self._request = request
        self._route_state = route_state
        self._record = record
        self._upload = RequestBody(request, route_state, record, timeout)
        self._download = ResponseBody(request, route_state, record, inspection)
        self._inspection = inspection

    async def carry(self, path: str, query: str, entrance: str) -> web.StreamResponse:
        """``path`` is the upstream's, exactly as it was evaluated. ``entrance`` is as for ``inbound_headers``."""
        request, route_state = self._request, self._route_state
        target = path + route_state.outbound.query(query)
        headers = route_state.outbound.headers(request.headers.items())
        asked = route_state.route.upstream.root + path
        if self._inspection:
            headers = self._inspection.headers(headers)
        elif is_upgrade(request):
            try:
                return await WebSocketRelay(request, route_state, self._record).carry(target, headers)
            except DeclinedError as declined:
                return await self._download.relay(declined.response, asked, entrance)
        with route_state.room.lease() as reserve:
            body = await self._upload.body(headers, reserve)
            async with route_state.limiter.admitted():
                try:
                    answer = await route_state.upstream.request(
                        request.method, target, self._framed(headers, body), body
                    )
                    return await self._download.relay(answer, asked, entrance)
                except GatewayError as failure:
                    self._record.status = self._record.status or failure.status
                    raise self._upload.failure or failure from None
                finally:
                    self._charge()

    def _framed(self, headers: Headers, body: bytes | AsyncIterator[bytes] | None) -> Headers:
        request = self._request
        if not self._upload.encoding:
            headers = [(name, value) for name, value in headers if name.lower() != "content-encoding"]
        if isinstance(body, AsyncIterator) and request.content_length is not None:
            headers.append(("Content-Length", str(request.content_length)))
        whole = all(name.lower() != "range" for name, _ in headers)  # a part of a gzip stream cannot be decoded
        gzip = whole and request.method != "HEAD" and "gzip" in request.headers.get("Accept-Encoding", "")
        return [*headers, ("Accept-Encoding", "gzip" if gzip else "identity")]

    def _charge(self) -> None:
        """A client that hangs up before the counts arrive, or that does not ask for them, pays by size."""
        record, meter = self._record, self._download.meter
        if meter is None:
            return
        record.model = meter.model or record.model
        record.tokens.update(counts := meter.counts)
        cost = meter.cost
        if record.status < HTTPStatus.MULTIPLE_CHOICES and not (counts and self._download.complete):
            cost += estimate(meter.uncounted + record.request_bytes * (not counts))
        self._route_state.limiter.charge(cost)
