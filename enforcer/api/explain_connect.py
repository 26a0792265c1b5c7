"""``enforcer why connect``."""

import os

from enforcer.api.load import Loaded
from enforcer.core.base.errors import PolicyError, UsageError
from enforcer.core.plan.build import Plan
from enforcer.core.policy.match import hosts
from enforcer.core.policy.network.ask_evaluator import evaluator_for
from enforcer.core.policy.network.evaluator import FindThreat
from enforcer.core.policy.network.rules import UNNAMED, Client
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.verdict import ALLOW, DEFAULT_RULE, DENY, Verdict
from enforcer.features.threat_feeds.section import ThreatFeeds


def answer(loaded: Loaded, plan: Plan, target: str, program: str) -> tuple[Verdict, dict[str, str]]:
    """The verdict, and the fields that its audit line would add."""
    try:
        name, port = hosts.split_port(target)
        name = hosts.normalise(name)
    except ValueError as error:
        if "/" in target:
            raise UsageError(f"expected HOST or HOST:PORT, not '{target}'") from None
        return Verdict(DENY, "<malformed>", str(error)), {}
    if (network := plan.policy.network) is None:
        return Verdict(
            ALLOW, DEFAULT_RULE, "the policy has no [network] block, so the sandbox has the host's network"
        ), {}
    evaluator = evaluator_for(network, _threats(loaded, network.feeds) if network.feeds else None)
    verdict = evaluator.connect(name, port, _client(loaded, network, program))
    details = dict(zip(("threat_feed", "threat_match"), evaluator.threat(name) or (), strict=False))
    if verdict.allowed and network.redirects and (leg := network.redirects.legs(name, port or 0)[0]).redirect:
        details |= {"redirect": leg.redirect.name, "redirect_to": hosts.join_port(leg.host, leg.port)}
    if not verdict.allowed and not plan.egress.pinned:
        verdict = verdict._replace(reason=f"{verdict.reason}, but only for clients that honour proxy variables")
    return verdict, details


def _client(loaded: Loaded, network: Network, program: str) -> Client:
    if not (program and network.names_programs):
        return UNNAMED
    from enforcer.core.sandbox.scan.interpreters import locate, running_file
    from enforcer.core.supervisor.links.socket_owner import ProgramNames

    search_path = loaded.policy.environment.apply(loaded.run_context.environment)[0].get("PATH", os.defpath)
    found = running_file(locate(program, search_path), search_path)
    return ProgramNames(network.rules, search_path).client(0, {found: True})


def _threats(loaded: Loaded, settings: ThreatFeeds) -> FindThreat:
    """Local lists as they are now, and the last copy of each download."""
    from enforcer.features.threat_feeds.index import FeedStore, Threats

    store, threats = FeedStore(loaded.run_context.places.state), Threats(settings)
    for feed in (feed for feed in settings.feeds if not store.copy(feed)):
        if not feed.is_local:
            loaded.notify([f"threat feed {feed.name} is left out: no run has downloaded it yet"])
            continue
        try:
            store.keep_local(feed)
        except (OSError, ValueError) as error:
            raise PolicyError(f"threat_feeds.local_lists: {feed.location}: {error}") from None
    for name, fd in store.opened(settings.feeds).items():
        threats.load(name, fd)
    return threats.find
