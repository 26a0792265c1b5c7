"""Tell ``[packages]`` which registries the user's tools name, whether or not a toolchain's profile allows them."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from enforcer.api.load import Completion
from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.model import Policy
from enforcer.core.policy.network.mandate_evaluator import plain_evaluator
from enforcer.core.policy.table import Source
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.sections.merge import merge
from enforcer.features.packages.section.rules import ECOSYSTEMS
from enforcer.features.packages.section.section import DEFAULT, FOUND, FULL, OTHER, packages_of, registry_place
from enforcer.features.toolchains import urls
from enforcer.features.toolchains.discovery import discover
from enforcer.features.toolchains.findings import Findings, Registry
from enforcer.features.toolchains.profiles import host_config_for


def complete_registries(policy: Policy, completion: Completion) -> Policy:
    """Return the policy with the registries that the user's tools name. A session's may have them already."""
    knows = any(source.name == FOUND and source.data["packages"]["registries"] for source in policy.sources)
    if packages_of(policy.network) is None or (completion.stored and knows):
        return policy
    run_context, launching = completion.run_context, completion.launching
    known: Mapping[str, Findings] = completion.found.get("toolchains", {})
    host_config = host_config_for(policy, run_context)
    more = [discover(name, host_config) for name in ("python", "node", "clients") if name not in known]
    if sys.platform == "linux":
        _find_downloads(more, policy, run_context, launching)
    found = Source(FOUND, "", {"packages": {"registries": _tables([*known.values(), *more])}})
    return merge([found, *(source for source in policy.sources if source.name != FOUND)], run_context.context)


def _find_downloads(found: list[Findings], policy: Policy, run_context: RunContext, launching: bool) -> None:
    """Fill in each registry's download servers.

    No profile allows these registries, so only those that the policy lets the sandbox reach are asked.
    """
    from enforcer.features.toolchains.registry_lookup import find_downloads

    assert policy.network
    evaluator = plain_evaluator(policy.network)
    for findings in found:
        findings.registries = [
            registry
            if evaluator.connect(*urls.parse(registry.url).server).allowed
            else registry._replace(downloads=registry.downloads or ())
            for registry in findings.registries
        ]
    find_downloads(found, policy.network, run_context, may_ask=launching)


def _is_usable(registry: Registry) -> bool:
    try:
        registry_place(registry.url.removeprefix("sparse+"))
    except ValueError as error:
        if registry.ecosystem in ECOSYSTEMS:
            raise PolicyError(f"[packages] cannot check the registry in {registry.named_by}: {error}") from None
        return False
    return True


def _tables(found: Sequence[Findings]) -> dict[str, dict[str, Any]]:
    """Return the ``[packages.registries]`` tables for what was found.

    A registry that sends some downloads to a public registry gets no share in that server, or in its trust.
    """
    usable = [registry for findings in found for registry in findings.registries if _is_usable(registry)]
    public = {url.rstrip("/") for findings in found for url in findings.public}
    built_in = [registry for registry in usable if registry.url.rstrip("/") in public]
    theirs = {urls.parse(url).server for registry in built_in for url in (registry.url, *(registry.downloads or ()))}
    tables: dict[str, dict[str, Any]] = {}
    for registry in usable:
        table = tables.setdefault(registry.url.removeprefix("sparse+"), {"ecosystem": OTHER})
        if registry.ecosystem in ECOSYSTEMS:
            own = (
                url for url in registry.downloads or () if registry in built_in or urls.parse(url).server not in theirs
            )
            table |= {"ecosystem": registry.ecosystem, "downloads": sorted({*table.get("downloads", ()), *own})}
            table |= {"trust": FULL} if registry in built_in else {}
    scoped = (pair for findings in found for pair in findings.scopes.items())
    private = sorted({scope for url, scopes in scoped if url.rstrip("/") not in public for scope in scopes})
    return tables | ({DEFAULT: {"scopes": private}} if private else {})
