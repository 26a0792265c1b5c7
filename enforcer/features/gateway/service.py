"""The gateway: find each request's route, judge it, have it carried, and report it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from aiohttp import web

from enforcer.core.policy.match import hosts
from enforcer.core.policy.verdict import DEFAULT_RULE, DENY, Verdict
from enforcer.features.gateway.audit_record import Record
from enforcer.features.gateway.errors import GatewayError, RefusalError, malformed
from enforcer.features.gateway.hooks import Admit
from enforcer.features.gateway.http.forward import Exchange
from enforcer.features.gateway.http.server import Entrance, cut, failure_response
from enforcer.features.gateway.route_state import Station
from enforcer.features.gateway.section.endpoints import Path, judge_endpoint, read_path, spell
from enforcer.features.gateway.section.routes import Route


class Visitor(NamedTuple):
    """What the proxy knows of one connection."""

    permit: Callable[[Route], Awaitable[Verdict]]  # the network policy's verdict on an upstream, for its program
    report: Callable[[Record], None]
    intercepted: Sequence[Route] = ()  # the routes of the host that it takes the gateway for
    exposed: bool = False  # it came by the host's own loopback


class Gateway:
    def __init__(self, stations: Mapping[str, Station], patience: float, admit: Admit | None = None) -> None:
        """``stations`` is read afresh for each request."""
        self.stations = stations
        self._patience = patience
        self._admit = admit

    async def serve(self, client: socket.socket, held: bytes, visitor: Visitor) -> None:
        """Until the connection ends. ``held`` has been read from it already, and it stays the caller's to close."""

        def refused(refusal: RefusalError) -> None:
            visitor.report(Record("", "", verdict=refusal.verdict, status=refusal.status.value))

        entrance = Entrance(partial(self._answer, visitor), held, self._patience, refused)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: entrance, client.dup())
        await entrance.ended()

    async def _answer(self, visitor: Visitor, request: web.BaseRequest) -> web.StreamResponse:
        record = Record(request.method, request.raw_path.partition("?")[0])
        try:
            return await self._carry(visitor, request, record)
        except (asyncio.CancelledError, ConnectionError):
            if record.status != HTTPStatus.SWITCHING_PROTOCOLS:
                record.notes.setdefault("error", "the client hung up")
            raise asyncio.CancelledError from None
        except GatewayError as failure:
            return _failed(request, record, failure)
        except Exception as error:  # its text may quote the key
            problem = f"the gateway could not carry the request ({type(error).__name__})"
            return _failed(request, record, GatewayError(HTTPStatus.BAD_GATEWAY, problem))
        finally:
            visitor.report(record)

    async def _carry(self, visitor: Visitor, request: web.BaseRequest, record: Record) -> web.StreamResponse:
        authority, raw_path, query = _target(request, visitor)
        station, path = self._locate(visitor, raw_path, record)
        route = station.route
        record.path = spell(path)
        head = b"\n".join(
            [unquote_to_bytes(request.raw_path.encode(errors="replace")), *map(b": ".join, request.raw_headers)]
        )
        verdict = station.leaks.find(head) or await visitor.permit(route)
        if verdict.allowed:
            verdict = judge_endpoint(route.name, route.rules, request.method, path)
        if not verdict.allowed:
            raise RefusalError(verdict)
        record.verdict = verdict
        entrance = "" if visitor.intercepted else f"http://{authority}/{route.name}"
        inspection = await self._admit(route.upstream, route.upstream.path + path, query) if self._admit else None
        exchange = Exchange(request, station, record, self._patience, inspection)
        sent = spell(route.upstream.path + path) or "/"
        return await exchange.carry(_escaped_as(raw_path, sent) if inspection else sent, query, entrance)

    def _locate(self, visitor: Visitor, raw: str, record: Record) -> tuple[Station, Path]:
        """The route, and the path below its upstream's."""
        if not visitor.intercepted:
            name, slash, rest = raw[1:].partition("/")
            if (station := self.stations.get(name)) is None:
                reason = f"the gateway has no such route; it has: {', '.join(self.stations)}"
                raise RefusalError(Verdict(DENY, DEFAULT_RULE, reason), HTTPStatus.NOT_FOUND)
            record.route, record.path = station.route, slash + rest
            return station, _path(slash + rest, station.route) if slash else ()
        for route in sorted(visitor.intercepted, key=lambda route: -len(route.upstream.path)):
            record.route, path, base = route, _path(raw, route), route.upstream.path
            if path[: len(base)] == base:
                return self.stations[route.name], path[len(base) :]
        raise RefusalError(Verdict(DENY, DEFAULT_RULE, f"the route {route.name} serves only {route.upstream.url}"))


def _target(request: web.BaseRequest, visitor: Visitor) -> tuple[str, str, str]:
    """The authority, path and query. The authority chooses nothing, but it must be ours."""
    authority, (path, _, query) = request.headers.get("Host", ""), request.raw_path.partition("?")
    if not path.startswith("/"):
        authority, _, rest = path.partition("://")[2].partition("/")
        path = f"/{rest}"
    try:
        host = hosts.normalise(hosts.split_port(authority)[0])
    except ValueError:
        raise malformed("the request names no host, or not a valid one") from None
    ours = visitor.intercepted[0].upstream.host if visitor.intercepted else "localhost"
    if not (hosts.is_local(host) if hosts.is_local(ours) else host == ours):
        raise malformed(f"the request is for {host}, and the connection is not", HTTPStatus.MISDIRECTED_REQUEST)
    if visitor.exposed and ("Origin" in request.headers or "Sec-Fetch-Site" in request.headers):
        raise RefusalError(Verdict(DENY, "<browser>", "with kernel_pin = false, the gateway serves no web page"))
    return authority, path, query


def _escaped_as(raw: str, path: str) -> str:
    """Keep the client's escapes: some registries insist on npm's ``%2f``, and an object store reads + as a space."""
    for char in "!$&'()*+,=:@":
        if char not in raw and f"%{ord(char):02X}" in raw.upper():
            path = path.replace(char, f"%{ord(char):02X}")
    return path.replace("%2F", "%2f") if "%2f" in raw else path


def _path(raw: str, route: Route) -> Path:
    try:
        return read_path(raw, route.encoded_slashes)
    except ValueError as error:
        raise malformed(f"the path is ambiguous: {error}") from None


def _failed(request: web.BaseRequest, record: Record, failure: GatewayError) -> web.StreamResponse:
    if isinstance(failure, RefusalError):
        record.verdict = failure.verdict
    else:
        record.notes["error"] = str(failure)
    if request.writer.output_size:
        cut(request)
        raise asyncio.CancelledError
    record.status = failure.status.value
    response = failure_response(failure, record.route.provider if record.route else "")
    if failure.status == HTTPStatus.BAD_REQUEST or not request.content.is_eof() or request.content.exception():
        response.force_close()
    return response
