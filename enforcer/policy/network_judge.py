"""Verdicts on names, addresses and ports. Every host given here is already normalised."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from enforcer.policy import addresses
from enforcer.policy.hosts import HostPattern, HostSet, is_local, is_metadata, join_port
from enforcer.policy.network import Network
from enforcer.policy.verdict import ALLOW, DEFAULT_RULE, DENY, Verdict
from enforcer.text import shell_word

if TYPE_CHECKING:
    from enforcer.policy.network_rules import Client, Match

FindThreat = Callable[[str], tuple[str, str] | None]  # the feed that lists a name, and its entry

_METADATA = Verdict(DENY, "<metadata>", "link-local addresses and cloud metadata services are always denied")
_BLOCKED = Verdict(DENY, "network.block", "the network is blocked", "remove --block-net or network.block")


class NetworkJudge:
    """Where no ``client`` is given, the question is whether any program at all may."""

    def __init__(self, network: Network, threats: FindThreat | None = None) -> None:
        self.network = network
        self.threat: FindThreat = threats or (lambda host: None)
        self._rules = None
        if network.rules:
            from enforcer.policy.network_rules import RuleSet

            self._rules = RuleSet(network.rules)
        self._allowed = HostSet(network.allowed_hosts)
        self._denied = HostSet(network.denied_hosts)
        self._private = HostSet(network.private_hosts)

    def connect(self, host: str, port: int | None, client: "Client | None" = None) -> Verdict:
        """May the sandbox reach this host? With no port: on any port at all, which is what a lookup asks."""
        if refusal := self._refusal(host, port):
            return refusal
        if match := self._match(host, port, client):
            return match.rule.verdict
        if is_local(host):
            return self._local(port)
        pattern = self._allowed.match(host, port, any_port=port is None)
        address = addresses.parse_address(host)
        if pattern and (pattern.exact or address is None or not addresses.is_private(address)):
            return Verdict(ALLOW, f"allowed_hosts:{pattern}", f"{pattern} is an allowed host")
        for span in self.network.allowed_cidrs:
            if address is not None and span.holds(address):
                return Verdict(ALLOW, f"allowed_cidrs:{span.text}", f"{span.text} is an allowed range")
        target = join_port(host, port)
        return Verdict(DENY, DEFAULT_RULE, f"{target} is not an allowed host", f"--allow-domain {shell_word(target)}")

    def resolved(self, name: str, port: int, address: str, client: "Client | None" = None) -> Verdict | None:
        """The denial, if an allowed name may not be reached at the address that it resolved to."""
        number = addresses.parse_address(address)
        if number is None:  # only link-local addresses carry a zone
            return _METADATA
        if refusal := self._refusal(addresses.format_address(number), port, wildcards=False):
            return refusal
        match = self._match(name, port, client, address)
        if match and not match.rule.verdict.allowed:
            return match.rule.verdict
        pattern = self._allowed.match(name, port)
        named = (match and match.named) or (pattern and pattern.exact) or self._private.match(name, port)
        if addresses.is_private(number) and not named:
            reason = f"{name} is allowed by a wildcard and resolves to the private address {address}"
            return Verdict(DENY, "<private>", reason, f"--allow-domain {name}, or list it in private_hosts")
        return None

    def claimed(self, dialled: str, port: int, claim: str, client: "Client | None" = None) -> Verdict | None:
        """The denial, if a connection may not ask its server for ``claim`` (a TLS server name or a Host header)."""
        if claim == dialled:
            return None
        address = addresses.parse_address(dialled)
        if is_local(dialled) or (address is not None and addresses.is_private(address)):
            # It is the user's own server, under whatever name; only an outright denial of the name counts.
            match = self._rules and self._rules.match(claim, port, client, listing_hosts=True)
            verdict = self._refusal(claim, port) or (match.rule.verdict if match else None)
        else:
            verdict = self.connect(claim, port, client)
        return None if verdict is None or verdict.allowed else verdict

    def depends_on_program(self, host: str, port: int) -> bool:
        return bool(self._rules and self._rules.depends_on_program(host, port))

    def _match(self, host: str, port: int | None, client: "Client | None", address: str = "") -> "Match | None":
        return self._rules.match(host, port, client, address) if self._rules else None

    def _refusal(self, host: str, port: int | None, wildcards: bool = True) -> Verdict | None:
        address = addresses.parse_address(host)
        if is_metadata(host):
            return _METADATA
        if self.network.block:
            return _BLOCKED
        spellings = [host] if address is None else map(addresses.format_address, addresses.destinations(address))
        for spelling in spellings:
            if (pattern := self._denied.match(spelling, port)) and (wildcards or pattern.exact):
                return _denied_by(pattern)
        if self.network.feeds and self.network.feeds.denies and address is None and (threat := self.threat(host)):
            feed, entry = threat
            reason = f"{entry} is listed by the threat feed {feed}"
            return Verdict(DENY, f"threat_feeds:{feed}", reason, f"add {host} to threat_feeds.allowlist")
        return None

    def _local(self, port: int | None) -> Verdict:
        ports = self.network.local_ports
        if port in ports or (port is None and ports):
            return Verdict(ALLOW, f"allowed_local_ports:{port or ports[0]}", "an allowed port on the host's loopback")
        reason = "the host's loopback is closed; only the sandbox's own servers answer there"
        return Verdict(DENY, DEFAULT_RULE, reason, f"--allow-local-port {port or 'PORT'}")


def _denied_by(pattern: HostPattern) -> Verdict:
    remedy = f"remove {pattern} from denied_hosts or --deny-domain"
    return Verdict(DENY, f"denied_hosts:{pattern}", f"{pattern} is a denied host", remedy)
