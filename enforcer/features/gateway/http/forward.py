"""Carry one request that has been allowed to its upstream, and bring the response back."""

from collections.abc import AsyncIterator
from http import HTTPStatus

from aiohttp import web

from enforcer.features.gateway.audit_record import Record
from enforcer.features.gateway.errors import GatewayError
from enforcer.features.gateway.hooks import Inspection
from enforcer.features.gateway.http.pool import DeclinedError
from enforcer.features.gateway.http.request_body import Upload
from enforcer.features.gateway.http.request_head import Headers
from enforcer.features.gateway.http.response import Download
from enforcer.features.gateway.http.websockets import Conversation, is_upgrade
from enforcer.features.gateway.route_state import Station
from enforcer.features.gateway.usage import estimate


class Exchange:
    def __init__(
        self,
        request: web.BaseRequest,
        station: Station,
        record: Record,
        patience: float,
        inspection: Inspection | None = None,
    ) -> None:
        self._request = request
        self._station = station
        self._record = record
        self._upload = Upload(request, station, record, patience)
        self._download = Download(request, station, record, inspection)
        self._inspection = inspection

    async def carry(self, path: str, query: str, entrance: str) -> web.StreamResponse:
        """``path`` is the upstream's, exactly as it was judged. ``entrance`` is as for ``inbound_headers``."""
        request, station = self._request, self._station
        target = path + station.outbound.query(query)
        headers = station.outbound.headers(request.headers.items())
        asked = station.route.upstream.root + path
        if self._inspection:
            headers = self._inspection.headers(headers)
        elif is_upgrade(request):
            try:
                return await Conversation(request, station, self._record).carry(target, headers)
            except DeclinedError as declined:
                return await self._download.relay(declined.response, asked, entrance)
        with station.room.lease() as reserve:
            body = await self._upload.body(headers, reserve)
            async with station.limiter.admitted():
                try:
                    answer = await station.upstream.request(request.method, target, self._framed(headers, body), body)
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
        self._station.limiter.charge(cost)
