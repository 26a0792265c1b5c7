"""Learn from the supervisor which program made a connection."""

import asyncio
import socket

from enforcer.plan.network import ASK_CLIENT
from enforcer.policy.network_rules import UNKNOWN, Client
from enforcer.proxy.link import Link

_PAUSES = (0.01, 0.05)  # the broker hands a connection over just before its client gets the socket


class Callers:
    def __init__(self, link: Link, needed: bool, kernel: bool) -> None:
        """Unless a verdict has ``needed`` it, the supervisor looks the program up as it logs, and nothing waits."""
        self._link = link
        self._needed = needed
        self._kernel = kernel

    async def identify(self, client: socket.socket, dialled: tuple[str, int]) -> tuple[Client, dict[str, object]]:
        """The program, and what to add to the connection's reports."""
        try:
            ends = (client.getpeername()[:2], dialled)
        except OSError:  # it has been reset
            return UNKNOWN, {}
        if not self._needed:
            return UNKNOWN, {"ends": ends} if self._kernel else {}
        for pause in (*_PAUSES, 0):
            if (found := Client(*self._link.ask(ASK_CLIENT, *ends))).paths:
                return found, {"pid": found.pid, "exe": found.paths[0]}
            await asyncio.sleep(pause)
        return UNKNOWN, {}
