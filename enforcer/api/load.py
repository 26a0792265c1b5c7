"""From parsed options to a policy."""

import os
from collections.abc import Iterable

from enforcer.console.options import selection
from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError
from enforcer.core.base.text import notice
from enforcer.core.policy.load.selection import agents_in, load
from enforcer.core.policy.load.sources import Library, parse_toml
from enforcer.core.policy.load.table import BUILT_IN
from enforcer.core.policy.model import Policy
from enforcer.core.sandbox.run_context import Site, find_site, governed
from enforcer.core.startup.light import TYPE_CHECKING, Any, NamedTuple
from enforcer.core.state import dirs as places
from enforcer.core.state.cache import Cache

if TYPE_CHECKING:
    from argparse import Namespace

_TOOLCHAINS = {f"profile {name}": name for name in ("python", "node", "rust", "go", "java")}


class Loaded(NamedTuple):
    policy: Policy
    site: Site
    quiet: bool

    def tell(self, notices: Iterable[str]) -> None:
        for message in () if self.quiet else notices:
            notice(message)

    def print_policy(self) -> int:
        from enforcer.api.render import render

        print(render(self.policy, self.site.context))
        return 0


def under_signing(site: Site, options: "Namespace") -> Site:
    watching = getattr(options, "watch_policy", False)
    if site.governor or options.signing or options.trust_store or watching:
        site = governed(site)
    if governor := site.governor:
        governor.take_flags(options.signing, options.trust_store, options.without, watching)
        if governor.mandate and governor.mandate.binds and os.geteuid():  # the user can write their own cache
            site = site._replace(cache=Cache(site.places.cache, distrusted=("seccomp", "netlink")))
    return site


def library_of(site: Site) -> Library:
    library = Library(
        profiles=f"{places.shipped('policies')}/profiles",
        folders=tuple(dict.fromkeys(f"{each.config}/policies" for each in (site.places, places.SYSTEM))),
        parse=lambda text: site.cache.get("toml", text, lambda: parse_toml(text)),
    )
    return site.governor.verifying(library) if site.governor else library


def load_policy(options: "Namespace", command: str = "", launching: bool = False) -> Loaded:
    site = find_site(options.workspace, options.user, os.environ)
    site = under_signing(site, options)
    policy = load(selection(options, command), library_of(site), site.context)
    if options.workspace is None:
        _refuse_broad_workspace(policy, site)
    return completed(Loaded(policy, site, options.quiet), command, launching)


def completed(loaded: Loaded, command: str, launching: bool) -> Loaded:
    """Add to the profiles of agents and toolchains what this machine has of them."""
    policy, site = loaded.policy, loaded.site
    if agents_in(policy.sources):
        from enforcer.features.agents.profile import fit_agents

        policy = fit_agents(policy, site, command)
    found: dict[str, Any] = {}
    if any(source.name in _TOOLCHAINS for source in policy.sources):
        from enforcer.features.toolchains.profiles import complete

        policy, found = complete(policy, site, _TOOLCHAINS, launching)
        loaded.tell(dict.fromkeys(message for findings in found.values() for message in findings.notices))
    if policy.network and policy.network.packages:
        from enforcer.features.packages.registries import with_registries

        policy = with_registries(policy, site, found, launching)
    return loaded._replace(policy=policy)


def _refuse_broad_workspace(policy: Policy, site: Site) -> None:
    """Starting in the wrong directory must not hand over everything."""
    workspace = site.context.workspace
    granted = any(
        grant.rank == BUILT_IN and grant.prefix == workspace for grant in policy.files.patterns["allow_globs"]
    )
    if granted and paths.within(site.context.resolve(site.account.home), workspace):
        raise PolicyError(
            f"the workspace would be {workspace}, which holds the whole home directory; "
            f"change to a project's directory, or say --workspace {workspace} if you mean it"
        )
