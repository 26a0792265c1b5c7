"""Complete the toolchains' profiles with what the user's own tools say.

What is found joins the profile's own keys, so the plan, ``why`` and ``--print-policy`` treat it as any other rule.
"""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from enforcer.core.base import paths
from enforcer.core.policy.load.table import Source
from enforcer.core.policy.match import globs
from enforcer.core.policy.match.hosts import HostSet
from enforcer.core.policy.model import Policy, merge
from enforcer.core.sandbox.account import acting_as
from enforcer.core.sandbox.run_context import HOMELESS_CACHE, SANDBOX_CACHE, Site
from enforcer.features.toolchains import urls
from enforcer.features.toolchains.discovery import discover
from enforcer.features.toolchains.findings import Findings
from enforcer.features.toolchains.host_config import Lookout
from enforcer.features.toolchains.write_config import seed


def complete(
    policy: Policy, site: Site, toolchains: Mapping[str, str], launching: bool = False
) -> tuple[Policy, dict[str, Findings]]:
    """``toolchains`` gives a toolchain by the name of its source. Returns the policy, and what was found for each.

    Unless a run is ``launching``, the network is not used.
    """
    lookout = lookout_for(policy, site)
    names = [None if source.rank else toolchains.get(source.name) for source in policy.sources]
    found = {name: discover(name, lookout) for name in names if name}
    registries = [each for findings in found.values() for each in findings.registries]
    if policy.network and sys.platform == "linux" and any(each.downloads is None for each in registries):
        from enforcer.features.toolchains.registry_lookup import find_downloads

        find_downloads(found.values(), policy.network, site, may_ask=launching)
    for findings in found.values():
        _seed(findings, site)
    listed = policy.network.allowed_hosts if policy.network else ()
    chosen = HostSet([*(each for each in listed if each.exact), *(urls.parse(each.url).server for each in registries)])
    sources = [
        _with(source, found[name], lookout, chosen) if name else source
        for source, name in zip(policy.sources, names, strict=True)
    ]
    return merge(sources, site.context), found


def lookout_for(policy: Policy, site: Site) -> Lookout:
    variables, cache = site.context.variables, site.context.variables[SANDBOX_CACHE]
    granted = (grant.prefix for key in ("write_globs", "allow_globs") for grant in policy.files.patterns[key])
    projects = (variables["WORKSPACE"], variables["REPO"], paths.parent(cache))  # the last holds every project's cache
    writable = list({*granted, *map(site.context.resolve, projects)})
    return Lookout(site.account.home, site.environment, writable, cache, site.cache, partial(acting_as, site.account))


def _seed(findings: Findings, site: Site) -> None:
    cache = site.context.variables[SANDBOX_CACHE]
    for relative, text in findings.files.items():
        problem = ""
        if cache == HOMELESS_CACHE:
            problem = "the user has no cache folder" * bool(text)
        else:
            try:
                with acting_as(site.account):
                    seed(cache, relative, text)
            except OSError as error:
                problem = f"{error.strerror}; remove it"
        findings.notices += [f"the tool's settings cannot be put in {cache}/{relative}: {problem}"] * bool(problem)


def _with(source: Source, findings: Findings, lookout: Lookout, chosen: HostSet) -> Source:
    """``chosen`` holds the hosts that the user named, which alone may have private addresses."""
    named = [urls.parse(url).server for each in findings.registries for url in each.downloads or ()]
    servers = [*(urls.parse(each.url).server for each in findings.registries), *named]
    wanted = (paths.resolve(path) for path in (*findings.reads, *findings.authorities))
    reads = [globs.quote(path) for path in wanted if not paths.within(lookout.home, path)]
    # A profile's values are expanded, and these must not be.
    values = {name: text for name, text in findings.variables.items() if "${" not in text and "\0" not in text}
    data: dict[str, Any] = {name: dict(source.data[name]) for name in source.data}
    data["network"]["allowed_hosts"] = list(dict.fromkeys(map(str, servers)))
    data["network"]["public_hosts"] = list(dict.fromkeys(str(each) for each in named if not chosen.match(*each)))
    data["filesystem"]["read_globs"] = list(dict.fromkeys([*data["filesystem"]["read_globs"], *reads]))
    data["env"]["set"] = data["env"]["set"] | values
    return source._replace(data=data)
