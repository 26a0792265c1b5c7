"""The gateway's place in the proxy: who may enter it, and how it dials. Imported only by a run that has routes."""

import asyncio
import encodings.utf_8_sig  # noqa: F401  (like the rest: loaded on first use otherwise, when files are closed)
import logging
import socket
import unicodedata  # noqa: F401
from collections.abc import Callable, Sequence
from functools import partial

from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.core.proxy.access.authorizer import Authorizer
from enforcer.core.proxy.access.connection_state import ConnectionDeniedError
from enforcer.core.proxy.access.peer_uid import PeerUid
from enforcer.core.proxy.bridges import Bridges
from enforcer.core.proxy.supervisor_link import ProxySettings
from enforcer.core.proxy.upstream.certificates import host_trust
from enforcer.core.proxy.upstream.connector import DialOptions
from enforcer.features.gateway.audit_record import RequestRecord
from enforcer.features.gateway.errors import RefusalError
from enforcer.features.gateway.keys.leaks import Leaks, LeakScanner
from enforcer.features.gateway.route_state import make_stations
from enforcer.features.gateway.section.routes import Route
from enforcer.features.gateway.service import ClientInfo, Gateway

_STRANGER = Verdict(DENY, "<other-user>", "the gateway serves only the sandbox's user")


class GatewayAdapter:
    def __init__(self, settings: ProxySettings, authorizer: Authorizer) -> None:
        """Reads files and imports, so it is made before the proxy is confined."""
        logging.disable()  # aiohttp would print exceptions, which can quote a key
        self._settings = settings
        self._authorizer = authorizer
        self._trust = host_trust(settings.extra_roots)
        self._trust.set_alpn_protocols(["http/1.1"])
        self._owners = None if settings.network.kernel_pin else PeerUid()
        self._closing: set[asyncio.Task[None]] = set()
        self._screen = None
        if settings.dlp:
            from enforcer.features.gateway.dlp.filter import DlpFilter

            self._screen = DlpFilter(settings.dlp)
        self._package_filter = None
        if settings.network.packages:
            from enforcer.features.packages.proxy import open_customs

            self._package_filter = partial(open_customs, settings.network.packages, settings.checker, authorizer)
        self.leaks = Leaks(settings.network.routes, settings.fakes)

    def open(self) -> None:
        """Once the loop runs."""
        settings, network = self._settings, self._settings.network
        routes = (*network.routes, *(network.packages.routes.values() if network.packages else ()))
        stations = make_stations(routes, settings.keys, settings.fakes, self._screen, self._dial, self._trust)
        self._gateway = Gateway(
            stations, network.handshake_seconds, self._package_filter() if self._package_filter else None
        )

    def watch(self, passed: bytes) -> Callable[[bytes], Verdict | None]:
        """Looks for fake keys in the rest of a stream."""
        (watch := LeakScanner(self.leaks)).find(passed)
        return watch.find

    def refusal(self, client: socket.socket) -> Verdict | None:
        """With kernel_pin off, the proxy listens on the host's loopback, where every local user can dial it."""
        return _STRANGER if self._owners and self._owners.peer(client) != self._settings.identity[0] else None

    async def serve(
        self, client: socket.socket, held: bytes, authorizer: Authorizer, intercepted: Sequence[Route] = ()
    ) -> None:
        client_info = ClientInfo(authorizer.permit_route, partial(_report, authorizer), intercepted, bool(self._owners))
        await self._gateway.serve(client, held, client_info)

    async def _dial(self, route: Route) -> tuple[socket.socket, bool]:
        dial_options = DialOptions(Bridges(), plain_http=route.upstream.scheme == "http", protocols=["http/1.1"])
        complete = False
        try:
            opened = await self._authorizer.dial_route(route, dial_options)
            complete = True
        except ConnectionDeniedError as denied:
            raise RefusalError(denied.verdict) from None
        finally:
            self._closing.add(closing := asyncio.create_task(dial_options.bridges.close(complete)))
            closing.add_done_callback(self._closing.discard)
        return opened.socket, opened.protocol is not None


def _report(authorizer: Authorizer, record: RequestRecord) -> None:
    authorizer.report_request(record.route, record.verdict, record.fields())
