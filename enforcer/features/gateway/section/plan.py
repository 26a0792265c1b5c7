"""What the gateway's routes add to a plan."""

from enforcer.core.plan.strength import ADVISORY, BROKER, OFF, RuleStrength
from enforcer.core.policy.match.hosts import is_local
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.mandate_evaluator import plain_evaluator
from enforcer.core.policy.network.section import Network
from enforcer.features.gateway.section.routes import Route, routes_of


def route_entries(network: Network, pin: RuleStrength) -> list[RuleStrength]:
    """Return the strength of each route and its limits. ``pin`` says how firmly connections keep to the proxy."""
    entries = []
    evaluator = plain_evaluator(network)
    for route in routes_of(network):
        name = f"routes:{route.name}"
        if pin.strength == OFF:
            entries.append(RuleStrength(name, "gateway", OFF, pin.note))
            continue
        entries.append(RuleStrength(name, "gateway", BROKER, "the key stays outside" if route.secret else ""))
        bypass = pin.note if pin.strength == ADVISORY else _bypass(evaluator, route)
        limited = {"endpoint_rules": route.rules, "rate_limits": any(route.limits)}
        strength = ADVISORY if bypass else BROKER
        entries += [RuleStrength(f"{name}:{key}", "gateway", strength, bypass) for key, used in limited.items() if used]
    return entries


def dlp_entry(network: Network, filtered: list[Route]) -> RuleStrength:
    evaluator = plain_evaluator(network)
    note = f"reads requests to these routes, and to no other host: {', '.join(route.name for route in filtered)}"
    bypasses = list(dict.fromkeys(filter(None, (_bypass(evaluator, route) for route in filtered))))
    if not network.kernel_pin:
        bypasses.append("kernel_pin is false")
    return RuleStrength("dlp", "gateway", ADVISORY if bypasses else BROKER, "; ".join([note, *bypasses]))


def route_notices(network: Network) -> list[str]:
    notices = []
    evaluator = plain_evaluator(network)
    for route in routes_of(network):
        place = route.upstream
        if not (verdict := evaluator.for_route(route)).allowed:
            notices.append(f"the route {route.name} cannot be used: {verdict.reason}")
        elif route.rules and (bypass := _bypass(evaluator, route)):
            notices.append(f"the endpoint rules of the route {route.name} can be walked round: {bypass}")
        if route.secret and place.scheme == "http" and not is_local(place.host):
            notices.append(f"the route {route.name} sends its key to {place.host} without TLS")
    return notices


def _bypass(evaluator: NetworkEvaluator, route: Route) -> str:
    """Return why a route's upstream can be reached without the gateway, or nothing."""
    host, port = route.upstream.host, route.upstream.port
    if not (verdict := evaluator.connect(host, port)).allowed or evaluator.intercepts(host, port):
        return ""
    return f"{host} is open to direct connections, by {'allow_direct' if route.allow_direct else verdict.rule_id}"
