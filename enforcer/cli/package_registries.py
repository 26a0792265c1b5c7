"""Tell ``[packages]`` which registries the user's tools name, whether or not a toolchain's profile allows them."""

import sys
from collections.abc import Mapping
from typing import Any

from enforcer.cli.toolchain_profiles import lookout_for
from enforcer.errors import PolicyError
from enforcer.policy.model import Policy, merge
from enforcer.policy.package_rules import ECOSYSTEMS
from enforcer.policy.packages import FOUND, FULL, LOCAL_ONLY, OTHER, registry_place
from enforcer.policy.table import Source
from enforcer.sandbox.site import Site
from enforcer.toolchains.discovery import discover
from enforcer.toolchains.findings import Findings, Registry


def with_registries(policy: Policy, site: Site, known: Mapping[str, Findings], launching: bool) -> Policy:
    """``known`` is what the toolchains' profiles have found already."""
    assert policy.network and policy.network.packages
    default_trust = policy.network.packages.default_trust
    more = [discover(name, lookout_for(policy, site)) for name in ("python", "node") if name not in known]
    if more and sys.platform == "linux":
        _find_downloads(more, policy, site, launching)
    tables = {
        each.url.removeprefix("sparse+"): _table(each, findings, default_trust)
        for findings in (*known.values(), *more)
        for each in findings.registries
        if _is_usable(each)
    }
    found = Source(FOUND, "", {"packages": {"registries": tables}})
    return merge([found, *(each for each in policy.sources if each.name != FOUND)], site.context)


def _find_downloads(found: list[Findings], policy: Policy, site: Site, launching: bool) -> None:
    """No profile allows these registries, so only one that the policy lets the sandbox reach is asked."""
    from enforcer.policy.network_judge import NetworkJudge
    from enforcer.supervisor.registry_link import find_downloads
    from enforcer.toolchains import urls

    assert policy.network
    judge = NetworkJudge(policy.network)
    for findings in found:
        findings.registries = [
            each
            if judge.connect(*urls.parse(each.url).server).allowed
            else each._replace(downloads=each.downloads or ())
            for each in findings.registries
        ]
    find_downloads(found, policy.network, site, may_ask=launching)


def _is_usable(registry: Registry) -> bool:
    try:
        registry_place(registry.url.removeprefix("sparse+"))
    except ValueError as error:
        if registry.ecosystem in ECOSYSTEMS:
            raise PolicyError(f"[packages] cannot check the registry in {registry.named_by}: {error}") from None
        return False
    return True


def _table(registry: Registry, findings: Findings, default_trust: str) -> dict[str, Any]:
    if registry.ecosystem not in ECOSYSTEMS:
        return {"ecosystem": OTHER}
    table: dict[str, Any] = {"ecosystem": registry.ecosystem, "downloads": list(registry.downloads or ())}
    if registry.url in findings.public:
        table["trust"] = FULL
    elif (scopes := findings.scopes.get(registry.url)) and default_trust == FULL:
        table |= {"trust": LOCAL_ONLY, "scopes": scopes}
    return table
