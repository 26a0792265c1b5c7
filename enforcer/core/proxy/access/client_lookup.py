"""Learn from the supervisor which program made a connection."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial

from enforcer.core.plan.network import ASK_CLIENT
from enforcer.core.policy.network.rules import UNKNOWN, Client
from enforcer.core.proxy.supervisor_link import SupervisorLink

IdentifiedClient = tuple[Client, dict[str, object]]  # the program, and what to add to the connection's reports
DeferredLookup = Callable[[], Awaitable[IdentifiedClient]]

_PAUSES = (0.01, 0.05)  # the broker hands a connection over just before its client gets the socket
_REST_FACTOR = 4  # times as long as a search took, before the next: connections gather, and one scan serves them all
_MAX_REST_SECONDS = 0.25


def peer_of(client: socket.socket) -> tuple[str, int] | None:
    """Return the address of a connection's far end, or None if the connection has been reset."""
    try:
        host, port, *_ = client.getpeername()
    except OSError:
        return None
    return host, port


class ClientLookup:
    """Asks the supervisor for the program behind a connection."""

    def __init__(self, link: SupervisorLink, needed: bool, kernel: bool) -> None:
        """Unless a verdict has ``needed`` the program, the supervisor looks it up as it logs, and nothing waits."""
        self._link = link
        self.needed = needed
        self._kernel = kernel
        self._rested = 0.0

    async def identify(
        self, peer: tuple[str, int] | None, dialled: tuple[str, int]
    ) -> tuple[Client, dict[str, object], DeferredLookup | None]:
        """Return the client as far as it is known. A search of /proc is costly, so it is returned for later."""
        if peer is None:  # it has been reset
            return UNKNOWN, {}, None
        ends = (peer, dialled)
        if not self.needed:
            return UNKNOWN, {"ends": ends} if self._kernel else {}, None
        return (*await self._ask(*ends), None) if self._kernel else (UNKNOWN, {}, partial(self._search, *ends))

    async def _search(self, *ends: tuple[str, int]) -> IdentifiedClient:
        await asyncio.sleep(max(0, self._rested - time.monotonic()))
        return await self._ask(*ends)

    async def _ask(self, *ends: tuple[str, int]) -> IdentifiedClient:
        for pause in (*_PAUSES, 0):
            started = time.monotonic()
            found = Client(*self._link.ask(ASK_CLIENT, *ends))
            now = time.monotonic()
            self._rested = max(self._rested, now + min(_REST_FACTOR * (now - started), _MAX_REST_SECONDS))
            if found.paths:
                return found, {"pid": found.pid, "exe": found.paths[0]}
            await asyncio.sleep(pause)
        return UNKNOWN, {}
