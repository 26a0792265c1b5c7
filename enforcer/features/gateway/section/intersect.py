"""Gateway routes under a mandate. Its routes hold no secret: they say how an upstream may be used.

- A route to a server that the mandate has a route for must use that route's upstream, or the policy is refused.
- Such a route gets the mandate's endpoint rules too, and the lower of each limit.
"""

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.network.mandate_evaluator import plain_evaluator
from enforcer.core.policy.network.rules import UNNAMED
from enforcer.core.policy.network.section import Network
from enforcer.features.gateway.section.endpoints import EndpointRule
from enforcer.features.gateway.section.routes import Route, routes_of
from enforcer.features.gateway.section.values import RateLimits


def intersect_routes(own: Network | None, mandate: Network) -> tuple[Route, ...]:
    """Return the run's routes under a mandate.

    A mandate's route binds the run's route to the same upstream, or stands in for direct connections there.
    """
    stated = routes_of(own)
    routes = [_bound(route, routes_of(mandate)) for route in stated]
    evaluator = plain_evaluator(own) if own else None  # the host's network has every host
    for mandated in routes_of(mandate):
        twins = [route.name for route in stated if route.upstream == mandated.upstream]
        if len(twins) > 1 and any(mandated.limits):
            raise PolicyError(f"the routes {' and '.join(twins)} share an upstream that the mandate meters; keep one")
        host, port = mandated.upstream.host, mandated.upstream.port
        if twins or (
            evaluator and (not evaluator.connect(host, port, UNNAMED).allowed or evaluator.intercepts(host, port))
        ):
            continue
        if any(route.name == mandated.name for route in routes):
            raise PolicyError(f"the mandate has a route {mandated.name} with another upstream; rename the policy's")
        routes.append(mandated._replace(rules=_marked(mandated)))
    return tuple(routes)


def _bound(route: Route, mandated: list[Route]) -> Route:
    same_server = [other for other in mandated if other.upstream[1:3] == route.upstream[1:3]]
    if not same_server:
        return route
    if (twin := next((other for other in same_server if other.upstream == route.upstream), None)) is None:
        raise PolicyError(
            f"the route {route.name} cannot be used: {route.upstream.host} is reached only as the mandate's route "
            f"{same_server[0].name} has it; give it the same upstream"
        )
    return route._replace(
        provider=twin.provider or route.provider,
        rules=(*_marked(twin), *route.rules),
        blocks_fakes_in_body=route.blocks_fakes_in_body or twin.blocks_fakes_in_body,
        encoded_slashes=route.encoded_slashes and twin.encoded_slashes,
        allow_direct=route.allow_direct and twin.allow_direct,
        intercept=route.intercept or twin.intercept,
        limits=_lower(route.limits, twin.limits),
        timeout_seconds=min(route.timeout_seconds, twin.timeout_seconds),
    )


def _lower(own: RateLimits, mandated: RateLimits) -> RateLimits:
    return RateLimits(*(min(filter(None, pair), default=0) for pair in zip(own, mandated, strict=True)))


def _marked(route: Route) -> tuple[EndpointRule, ...]:
    return tuple(rule._replace(mandated=True) for rule in route.rules)
