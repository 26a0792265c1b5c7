"""Which destinations the kernel may refuse by itself. Whatever it passes, the proxy still judges."""

from collections.abc import Iterable
from typing import NamedTuple

from enforcer.plan.network import SYNTHETIC_IPV4, SYNTHETIC_IPV6
from enforcer.policy import addresses
from enforcer.policy.addresses import Range, parse_address, parse_range
from enforcer.policy.network import Network
from enforcer.policy.network_judge import NetworkJudge
from enforcer.policy.verdict import DEFAULT_RULE

ANY_PORT = 0
_EVERYWHERE = parse_range("::/0")


class Route(NamedTuple):
    """The narrowest range that holds a destination decides; of two alike, the one that names the port."""

    span: Range
    port: int
    denied_by: str  # a rule's id, or "" to pass


def policy_routes(network: Network) -> list[Route]:
    """For a sandbox in a network namespace of its own. Its loopback and port 53 always pass."""
    judge = NetworkJudge(network)
    routes = [Route(_EVERYWHERE, ANY_PORT, "network.block" if network.block else DEFAULT_RULE)]
    if not network.block:
        routes += [Route(_EVERYWHERE, each.port or ANY_PORT, "") for each in network.allowed_hosts if each.host == "*"]
        routes += [Route(span, ANY_PORT, "") for span in network.allowed_cidrs]
    routes += [Route(span, ANY_PORT, "<metadata>") for span in addresses.FORBIDDEN]
    # A name's address may be dialled before the kernel has heard of it.
    routes += [Route(parse_range(text), ANY_PORT, "") for text in (SYNTHETIC_IPV4, SYNTHETIC_IPV6)]
    named: dict[str, set[int]] = {}
    for pattern in (*network.allowed_hosts, *network.denied_hosts):
        named.setdefault(pattern.host, set()).update(filter(None, [pattern.port]))
    for host, ports in named.items():
        if (address := parse_address(host)) is not None:
            for port, denied_by in _by_port(judge, host, ports | named.get("*", set())).items():
                routes.append(Route(Range(address, address, host), port, denied_by))
    return list({(route.span[:2], route.port): route for route in routes}.values())


def name_ports(network: Network, judge: NetworkJudge, name: str) -> dict[int, str]:
    """For ``Run.set_name``: the rule that denies each port of a name, or "". ANY_PORT stands for the rest."""
    return _by_port(judge, name, {each.port for each in (*network.allowed_hosts, *network.denied_hosts) if each.port})


def _by_port(judge: NetworkJudge, host: str, mentioned: Iterable[int]) -> dict[int, str]:
    def denied_by(port: int) -> str:
        verdict = judge.connect(host, port)
        return "" if verdict.allowed else verdict.rule_id

    found = {port: denied_by(port) for port in mentioned}
    rest = denied_by(next((port for port in range(1, 65536) if port not in found), 1))
    return {ANY_PORT: rest} | {port: rule for port, rule in found.items() if rule != rest}
