"""How a feature takes part in the proxy.

A hook is made before the proxy confines itself, which is its last chance to import or to read a file. It can list a
host as a threat, or serve connections that the policy has sent to the gateway. It cannot open a host: every
connection is still evaluated, and dialled, by the ``Authorizer``.
"""

import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from enforcer.core.policy.network.routes import GatewayRoute
from enforcer.core.policy.verdict import Verdict
from enforcer.core.proxy.access.authorizer import Authorizer
from enforcer.core.proxy.supervisor_link import ProxySettings


class GatewayServer(Protocol):
    """Serves the connections that end in the proxy and are not tunnelled."""

    def refusal(self, client: socket.socket) -> Verdict | None:
        """Return the denial, if this client may not enter."""

    async def serve(
        self, client: socket.socket, held: bytes, authorizer: Authorizer, intercepted: Sequence[GatewayRoute] = ()
    ) -> None:
        """Serve a client, whose first bytes are ``held``. With ``intercepted``, it takes us for those routes' host."""

    def leak(self, data: bytes) -> Verdict | None:
        """Return the denial, if plain HTTP to some other host holds a route's key."""

    def watch(self, passed: bytes) -> Callable[[bytes], Verdict | None] | None:
        """Return the same check for the rest of a stream, or None if there is nothing to look for."""


class ProxyHook:
    """The base class of hooks for the ``proxy`` role."""

    gateway: GatewayServer | None = None
    holds_secrets = False  # so an error's text, which may quote one, must not be printed

    def __init__(self, settings: ProxySettings, given: Any) -> None:
        """``given`` comes from the feature's ``ProxyLinkHook``."""

    def receivers(self) -> Mapping[str, Callable[[Any, list[int]], None]]:
        """Return the handlers for the messages that the ``ProxyLinkHook`` sends, by kind."""
        return {}

    def threat(self, host: str) -> tuple[str, str] | None:
        """Return the block list that has a host, and its entry. That may change only when a receiver is called."""
        return None

    def open(self, authorizer: Authorizer) -> None:
        """Start serving. The loop runs, and the proxy is confined."""
