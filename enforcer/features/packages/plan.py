"""The declaration of ``[packages]``, and what it adds to a plan."""

from enforcer.core.plan.model import Plan
from enforcer.core.plan.strength import ADVISORY, BROKER, KERNEL, OFF, RuleStrength
from enforcer.core.policy.context import Context
from enforcer.core.policy.model import Policy
from enforcer.core.policy.network.mandate_evaluator import plain_evaluator
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.verdict import DENY
from enforcer.core.sections.section import FIXED, Blocks, Intersection, PlanPart, Section, Tables
from enforcer.features.packages.section.providers import FINDS
from enforcer.features.packages.section.rules import ECOSYSTEMS, LICENSE, PASS, PackageRule
from enforcer.features.packages.section.section import (
    PACKAGES_TABLE,
    PackageRegistry,
    Packages,
    packages_of,
    printed,
    with_packages,
)

_NEVER_MATCHES = "it can never match, as no provider looks for such findings"


class PackagesSection(Section):
    """Which downloads are checked, by whom, and what a finding leads to."""

    keys = {"packages": PACKAGES_TABLE}
    in_mandate = False
    live = FIXED

    def read(self, policy: Policy, context: Context) -> Policy:
        return policy._replace(network=with_packages(policy.network, policy.sources, context))

    def intersect(self, policy: Policy, both: Intersection) -> Policy:
        if packages := packages_of(policy.network):
            from enforcer.features.packages.section.intersect import check_providers

            check_providers(packages, both.mandate)
        return policy

    def permissive(self, policy: Policy, mode: str, context: Context) -> Policy:
        return policy

    def plan(self, plan: Plan) -> PlanPart:
        network = plan.policy.network
        if network is None or (packages := packages_of(network)) is None:
            return PlanPart()
        notices = [] if network.block else package_notices(network, packages)
        return PlanPart(package_entries(network, packages, plan.entry("network")), notices)

    def render(self, tables: Tables, policy: Policy) -> Blocks:
        tables["packages"] = printed(policy.sources)
        return []


SECTION = PackagesSection()


def package_entries(network: Network, packages: Packages, pin: RuleStrength) -> list[RuleStrength]:
    """Return the strength of each registry, provider and rule. ``pin`` is how firmly connections keep to the proxy."""
    strength, note = (BROKER, "") if pin.strength in (KERNEL, BROKER) else (pin.strength, pin.note)
    ruled = (pattern for rule in network.rules if rule.action != DENY for pattern in rule.hosts)
    if strength != OFF and any(pattern.host == "*" for pattern in (*network.allowed_hosts, *ruled)):
        strength, note = ADVISORY, note or "every host is allowed, so a client can be pointed at some other mirror"
    return [
        RuleStrength("packages", "gateway", strength, note),
        *(
            RuleStrength(
                f"packages:{registry.place.url}", "gateway", strength, f"{registry.ecosystem}, {registry.trust}"
            )
            for registry in _in_use(network, packages)
        ),
        *(
            RuleStrength(
                f"packages:providers:{provider.name}", "gateway", strength, f"if it fails: {provider.on_failure}"
            )
            for provider in packages.providers
        ),
        *(
            RuleStrength(rule.id, "gateway", strength, _NEVER_MATCHES if _never_matches(rule, packages) else "")
            for rule in packages.rules
        ),
    ]


def package_notices(network: Network, packages: Packages) -> list[str]:
    used, providers = _in_use(network, packages), packages.providers
    notices = [
        f'[packages] ignores {entry.place.url}: no tool of yours names it; give its table ecosystem = "npm" or "pypi"'
        for entry in packages.registries
        if not entry.ecosystem
    ]
    notices += [
        f"packages from {registry.place.url} are not checked for malware or vulnerabilities by a public provider, "
        f'as their names may be private; set trust in [packages.registries."{registry.place.url}"]'
        for registry in used
        if not registry.chosen and any(provider.public for provider in providers)
    ]
    notices += [
        f"[packages] knows no {ecosystem} registry, as it found none of its tools, and checks no such package; "
        f'to check one, add [packages.registries."URL"] with ecosystem = "{ecosystem}"'
        for ecosystem in ECOSYSTEMS
        if used and all(registry.ecosystem != ecosystem for registry in packages.registries)
    ]
    notices += [f"{rule.id}: {_NEVER_MATCHES}" for rule in packages.rules if _never_matches(rule, packages)]
    if not used:
        notices.append("[packages] has no effect: no npm or Python registry that it knows is allowed")
    if not providers:
        notices.append("[packages] names no provider, so it judges names alone")
    return notices


def _never_matches(rule: PackageRule, packages: Packages) -> bool:
    """Whether a rule needs findings that no provider looks for.

    That a licence is unknown is itself a finding, which only a deny list passes over.
    """
    found = {kind for provider in packages.providers for kind in FINDS[provider.kind]}
    if LICENSE in rule.types and (rule.allowed_licenses or not rule.denied_licenses):
        return False
    return rule.action != PASS and bool(rule.types) and found.isdisjoint(rule.types)


def _in_use(network: Network, packages: Packages) -> list[PackageRegistry]:
    evaluator = plain_evaluator(network)
    known = (registry for registry in packages.registries if registry.ecosystem in ECOSYSTEMS)
    return [
        registry
        for registry in known
        if network.asks or evaluator.connect(registry.place.host, registry.place.port).allowed
    ]
