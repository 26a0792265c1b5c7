"""Tell ``[packages]`` which registries the user's tools name, whether or not a toolchain's profile allows them."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.load.table import Source
from enforcer.core.policy.model import Policy, merge
from enforcer.core.sandbox.run_context import Site
from enforcer.features.packages.section.rules import ECOSYSTEMS
from enforcer.features.packages.section.section import DEFAULT, FOUND, FULL, OTHER, registry_place
from enforcer.features.toolchains import urls
from enforcer.features.toolchains.discovery import discover
from enforcer.features.toolchains.findings import Findings, Registry
from enforcer.features.toolchains.profiles import lookout_for


def with_registries(policy: Policy, site: Site, known: Mapping[str, Findings], launching: bool) -> Policy:
    """``known`` is what the toolchains' profiles have found already."""
    lookout = lookout_for(policy, site)
    more = [discover(name, lookout) for name in ("python", "node", "clients") if name not in known]
    if sys.platform == "linux":
        _find_downloads(more, policy, site, launching)
    found = Source(FOUND, "", {"packages": {"registries": _tables([*known.values(), *more])}})
    return merge([found, *(each for each in policy.sources if each.name != FOUND)], site.context)


def _find_downloads(found: list[Findings], policy: Policy, site: Site, launching: bool) -> None:
    """No profile allows these registries, so only one that the policy lets the sandbox reach is asked."""
    from enforcer.core.policy.network.evaluator import NetworkJudge
    from enforcer.features.toolchains.registry_lookup import find_downloads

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


def _tables(found: Sequence[Findings]) -> dict[str, dict[str, Any]]:
    """A registry that sends some downloads to a public one gets no share in that server, or in its trust."""
    usable = [each for findings in found for each in findings.registries if _is_usable(each)]
    public = {url.rstrip("/") for findings in found for url in findings.public}
    built_in = [each for each in usable if each.url.rstrip("/") in public]
    theirs = {urls.parse(url).server for each in built_in for url in (each.url, *(each.downloads or ()))}
    tables: dict[str, dict[str, Any]] = {}
    for each in usable:
        table = tables.setdefault(each.url.removeprefix("sparse+"), {"ecosystem": OTHER})
        if each.ecosystem in ECOSYSTEMS:
            own = (url for url in each.downloads or () if each in built_in or urls.parse(url).server not in theirs)
            table |= {"ecosystem": each.ecosystem, "downloads": sorted({*table.get("downloads", ()), *own})}
            table |= {"trust": FULL} if each in built_in else {}
    scoped = (each for findings in found for each in findings.scopes.items())
    private = sorted({scope for url, scopes in scoped if url.rstrip("/") not in public for scope in scopes})
    return tables | ({DEFAULT: {"scopes": private}} if private else {})
