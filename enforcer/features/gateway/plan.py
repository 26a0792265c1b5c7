"""What the gateway's routes add to a plan."""

from enforcer.core.plan.strength import ADVISORY, BROKER, OFF, Entry
from enforcer.core.policy.match.hosts import is_local
from enforcer.core.policy.network.evaluator import NetworkJudge
from enforcer.core.policy.network.section import Network
from enforcer.features.gateway.section.routes import Route


def route_entries(network: Network, pin: Entry) -> list[Entry]:
    """``pin`` says how firmly connections are held to the proxy."""
    entries = []
    judge = NetworkJudge(network)
    for route in network.routes:
        name = f"routes:{route.name}"
        if pin.strength == OFF:
            entries.append(Entry(name, "gateway", OFF, pin.note))
            continue
        entries.append(Entry(name, "gateway", BROKER, "the key stays outside" * bool(route.secret)))
        bypass = pin.note if pin.strength == ADVISORY else _bypass(judge, route)
        limited = {"endpoint_rules": route.rules, "rate_limits": any(route.limits)}
        strength = ADVISORY if bypass else BROKER
        entries += [Entry(f"{name}:{key}", "gateway", strength, bypass) for key, used in limited.items() if used]
    return entries


def dlp_entry(network: Network, screened: list[Route]) -> Entry:
    judge = NetworkJudge(network)
    note = f"reads requests to these routes, and to no other host: {', '.join(route.name for route in screened)}"
    bypasses = list(dict.fromkeys(filter(None, (_bypass(judge, route) for route in screened))))
    bypasses += ["kernel_pin is false"] * (not network.kernel_pin)
    return Entry("dlp", "gateway", ADVISORY if bypasses else BROKER, "; ".join([note, *bypasses]))


def route_notices(network: Network) -> list[str]:
    notices = []
    judge = NetworkJudge(network)
    for route in network.routes:
        place = route.upstream
        if not (verdict := judge.for_route(route)).allowed:
            notices.append(f"the route {route.name} cannot be used: {verdict.reason}")
        elif route.rules and (bypass := _bypass(judge, route)):
            notices.append(f"the endpoint rules of the route {route.name} can be walked round: {bypass}")
        if route.secret and place.scheme == "http" and not is_local(place.host):
            notices.append(f"the route {route.name} sends its key to {place.host} without TLS")
    return notices


def _bypass(judge: NetworkJudge, route: Route) -> str:
    host, port = route.upstream.host, route.upstream.port
    if not (verdict := judge.connect(host, port)).allowed or judge.intercepts(host, port):
        return ""
    return f"{host} is open to direct connections, by {'allow_direct' if route.allow_direct else verdict.rule_id}"
