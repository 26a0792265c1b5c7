"""Read the real keys of a run's routes, for the proxy alone."""

from collections.abc import Callable, Iterable

from enforcer.core.base.errors import EnforcerError
from enforcer.core.policy.model import Policy
from enforcer.core.policy.redaction import SHORTEST_SECRET
from enforcer.core.sandbox.run_context import RunContext
from enforcer.features.gateway.section.routes import BASIC_AUTH, HEADER
from enforcer.features.secrets.sources.provenance import origin_of
from enforcer.features.secrets.sources.read import resolve


def route_keys(policy: Policy, run_context: RunContext, notify: Callable[[Iterable[str]], None]) -> dict[str, str]:
    """By the route's name."""
    origin = origin_of(policy, run_context.context, run_context.account.uid)
    keys = {}
    for route in policy.network.routes if policy.network else ():
        if route.secret:
            keys[route.name] = key = resolve(route.secret, origin).strip()
            if not key.isprintable() or (route.inject_mode == HEADER and not key.isascii()):
                raise EnforcerError(
                    f"secret {route.secret}: the route {route.name} cannot send it, as it has several lines, "
                    "or a character that a header cannot hold; store the key alone"
                )
            if route.inject_mode == BASIC_AUTH and 0 < len(key.partition(":")[2]) < SHORTEST_SECRET:
                notify([f"the password of the route {route.name} is too short to be scrubbed from responses by itself"])
    return keys
