"""Which destinations the kernel may refuse by itself. Whatever it passes, the proxy still evaluates."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from enforcer.core.policy.match import addresses
from enforcer.core.policy.match.addresses import SYNTHETIC_IPV4, SYNTHETIC_IPV6, Range, parse_address, parse_range
from enforcer.core.policy.network.ask_evaluator import if_approved
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.mandate_evaluator import plain_evaluator
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.verdict import DEFAULT_RULE

ANY_PORT = 0
_EVERYWHERE = parse_range("::/0")


class NetRule(NamedTuple):
    """The kernel's verdict on a range of addresses and a port.

    The narrowest range that holds a destination decides; of two alike, the rule that names the port.
    """

    span: Range
    port: int
    denied_by: str  # a rule's id, or "" to pass


def policy_routes(network: Network) -> list[NetRule]:
    """Return the kernel's rules for a sandbox with its own network namespace. Loopback and port 53 always pass."""
    evaluator = plain_evaluator(network := if_approved(network))
    routes = [NetRule(_EVERYWHERE, ANY_PORT, "network.block" if network.block else DEFAULT_RULE)]
    if not network.block:
        routes += [
            NetRule(_EVERYWHERE, host.port or ANY_PORT, "") for host in network.allowed_hosts if host.host == "*"
        ]
        routes += [NetRule(span, ANY_PORT, "") for span in network.allowed_cidrs]
        routes += _ruled(network)
    routes += [NetRule(span, ANY_PORT, "<metadata>") for span in addresses.FORBIDDEN]
    # A name's address may be dialled before the kernel has been given it.
    routes += [NetRule(parse_range(text), ANY_PORT, "") for text in (SYNTHETIC_IPV4, SYNTHETIC_IPV6)]
    ruled = (pattern for rule in network.rules for pattern in rule.hosts)
    named: dict[str, set[int]] = {}
    for pattern in (*network.allowed_hosts, *network.denied_hosts, *network.route_hosts, *ruled):
        named.setdefault(pattern.host, set()).update(filter(None, [pattern.port]))
    anywhere = named.get("*", set()) | {port for rule in network.rules for port in rule.ports}
    # A redirected name's address is evaluated as that name, which only the proxy knows.
    answers = (
        {redirect.host for redirect in network.redirects.dns} if network.redirects and not network.block else set()
    )
    for host in (*named, *answers):
        if (address := parse_address(host)) is not None:
            ports = {ANY_PORT: ""} if host in answers else _by_port(evaluator, host, named[host] | anywhere)
            routes += [NetRule(Range(address, address, host), port, denied_by) for port, denied_by in ports.items()]
    return list({(route.span[:2], route.port): route for route in routes}.values())


def _ruled(network: Network) -> Iterator[NetRule]:
    """Yield a pass for whatever a rule allows to some program."""
    for rule in (rule for rule in network.rules if rule.verdict.allowed):
        ports = rule.ports or (ANY_PORT,)
        spans = rule.cidrs if rule.cidrs or rule.hosts else (_EVERYWHERE,)
        yield from (NetRule(span, port, "") for span in spans for port in ports)
        yield from (
            NetRule(_EVERYWHERE, host.port or port, "") for host in rule.hosts if host.host == "*" for port in ports
        )


def name_ports(network: Network, evaluator: NetworkEvaluator, name: str) -> dict[int, str]:
    """Return the rule that denies each port of a name, or "", for ``set_name``. ANY_PORT stands for the rest."""
    patterns = (*network.allowed_hosts, *network.denied_hosts, *(host for rule in network.rules for host in rule.hosts))
    ports = {pattern.port for pattern in (*patterns, *network.route_hosts) if pattern.port}
    return _by_port(evaluator, name, ports.union(*(rule.ports for rule in network.rules)))


def _by_port(evaluator: NetworkEvaluator, host: str, mentioned: Iterable[int]) -> dict[int, str]:
    def denied_by(port: int) -> str:
        verdict = evaluator.connect(host, port)
        return "" if verdict.allowed else verdict.rule_id

    if mandate := evaluator.network.mandate:
        patterns = (*mandate.allowed_hosts, *mandate.denied_hosts, *mandate.route_hosts)
        mentioned = {*mentioned, *(pattern.port for pattern in patterns if pattern.port)}
    found = {port: denied_by(port) for port in mentioned}
    rest = denied_by(next((port for port in range(1, 65536) if port not in found), 1))
    return {ANY_PORT: rest} | {port: rule for port, rule in found.items() if rule != rest}
