"""All that the gateway keeps for one route while a run lasts."""

import ssl
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from enforcer.core.policy.verdict import Verdict
from enforcer.features.gateway.audit_record import RequestRecord
from enforcer.features.gateway.errors import RefusalError
from enforcer.features.gateway.http.pool import Dial, UpstreamPool
from enforcer.features.gateway.http.request_head import RequestHead
from enforcer.features.gateway.keys.leaks import Leaks
from enforcer.features.gateway.keys.response_filter import ResponseFilter
from enforcer.features.gateway.limits import Limiter, MemoryBudget
from enforcer.features.gateway.section.routes import Route

if TYPE_CHECKING:
    from enforcer.features.gateway.dlp.filter import DlpFilter


class RouteState(NamedTuple):
    route: Route
    outbound: RequestHead
    upstream: UpstreamPool
    shield: ResponseFilter
    leaks: Leaks
    limiter: Limiter
    room: MemoryBudget  # shared by all routes
    screen: "DlpFilter | None"

    def note_leak(self, leak: Verdict | None, record: RequestRecord) -> None:
        """One that was looked for in a body or a message."""
        if leak and self.route.blocks_fakes_in_body:
            remedy = f'set fake_keys_in_body = "audit" in [network.routes.{self.route.name}]'
            raise RefusalError(leak._replace(remedy=remedy))
        if leak:
            record.notes["leak"] = leak.reason


def make_stations(
    routes: Sequence[Route],
    keys: Mapping[str, str],
    fakes: Mapping[str, str],
    screen: "DlpFilter | None",
    dial: Dial,
    trust: ssl.SSLContext,
) -> dict[str, RouteState]:
    """``keys`` are by route, and ``fakes`` by variable. A host may echo any key that it is sent, by any route."""
    room = MemoryBudget()
    return {
        route.name: RouteState(
            route,
            RequestHead(route, keys.get(route.name, ""), fakes.get(route.credential_env, "")),
            UpstreamPool(route, dial, trust),
            ResponseFilter(
                [keys[each.name] for each in routes if each.secret and each.upstream.host == route.upstream.host]
            ),
            Leaks(routes, fakes, route),
            Limiter(route),
            room,
            screen if route.provider else None,
        )
        for route in routes
    }
