"""What ``[packages]`` adds to a plan."""

from enforcer.core.plan.strength import ADVISORY, BROKER, KERNEL, OFF, RuleStrength
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.verdict import DENY
from enforcer.features.packages.section.providers import FINDS
from enforcer.features.packages.section.rules import ECOSYSTEMS, LICENSE, PASS, PackageRule
from enforcer.features.packages.section.section import PackageRegistry, Packages

_STARVED = "it can never match, as no provider looks for such findings"


def package_entries(network: Network, pin: RuleStrength) -> list[RuleStrength]:
    """``pin`` says how firmly connections are held to the proxy."""
    assert network.packages
    strength, note = (BROKER, "") if pin.strength in (KERNEL, BROKER) else (pin.strength, pin.note)
    ruled = (pattern for rule in network.rules if rule.action != DENY for pattern in rule.hosts)
    if strength != OFF and any(pattern.host == "*" for pattern in (*network.allowed_hosts, *ruled)):
        strength, note = ADVISORY, note or "every host is allowed, so a client can be pointed at some other mirror"
    return [
        RuleStrength("packages", "gateway", strength, note),
        *(
            RuleStrength(f"packages:{each.place.url}", "gateway", strength, f"{each.ecosystem}, {each.trust}")
            for each in _in_use(network)
        ),
        *(
            RuleStrength(
                f"packages:providers:{provider.name}", "gateway", strength, f"if it fails: {provider.on_failure}"
            )
            for provider in network.packages.providers
        ),
        *(
            RuleStrength(rule.id, "gateway", strength, _STARVED * _is_starved(rule, network.packages))
            for rule in network.packages.rules
        ),
    ]


def package_notices(network: Network) -> list[str]:
    assert network.packages
    used, providers = _in_use(network), network.packages.providers
    notices = [
        f'[packages] ignores {entry.place.url}: no tool of yours names it; give its table ecosystem = "npm" or "pypi"'
        for entry in network.packages.registries
        if not entry.ecosystem
    ]
    notices += [
        f"packages from {each.place.url} are not checked for malware or vulnerabilities by a public provider, as their "
        f'names may be private; set trust in [packages.registries."{each.place.url}"]'
        for each in used
        if not each.chosen and any(provider.public for provider in providers)
    ]
    notices += [
        f"[packages] knows no {ecosystem} registry, as it found none of its tools, and checks no such package; "
        f'to check one, add [packages.registries."URL"] with ecosystem = "{ecosystem}"'
        for ecosystem in ECOSYSTEMS
        if used and all(registry.ecosystem != ecosystem for registry in network.packages.registries)
    ]
    notices += [f"{rule.id}: {_STARVED}" for rule in network.packages.rules if _is_starved(rule, network.packages)]
    notices += ["[packages] has no effect: no npm or Python registry that it knows is allowed"] * (not used)
    return notices + ["[packages] names no provider, so it judges names alone"] * (not providers)


def _is_starved(rule: PackageRule, packages: Packages) -> bool:
    """That a licence is unknown is itself a finding, which only a deny list passes over."""
    found = {kind for provider in packages.providers for kind in FINDS[provider.kind]}
    if LICENSE in rule.types and (rule.allowed_licenses or not rule.denied_licenses):
        return False
    return rule.action != PASS and bool(rule.types) and found.isdisjoint(rule.types)


def _in_use(network: Network) -> list[PackageRegistry]:
    assert network.packages
    evaluator = NetworkEvaluator(network)
    known = (registry for registry in network.packages.registries if registry.ecosystem in ECOSYSTEMS)
    return [each for each in known if network.asks or evaluator.connect(each.place.host, each.place.port).allowed]
