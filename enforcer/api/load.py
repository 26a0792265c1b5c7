"""From parsed options to a policy."""

import os
from collections.abc import Iterable

from enforcer.console.options import selection
from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError
from enforcer.core.base.text import notice
from enforcer.core.policy.load.selection import agents_in, load
from enforcer.core.policy.load.sources import PolicyPath, parse_toml
from enforcer.core.policy.load.table import BUILT_IN
from enforcer.core.policy.model import Policy
from enforcer.core.sandbox.run_context import RunContext, build_context, governed
from enforcer.core.startup.light import TYPE_CHECKING, Any, NamedTuple
from enforcer.core.state import dirs
from enforcer.core.state.cache import Cache

if TYPE_CHECKING:
    from argparse import Namespace

_TOOLCHAINS = {f"profile {name}": name for name in ("python", "node", "rust", "go", "java")}


class Loaded(NamedTuple):
    policy: Policy
    run_context: RunContext
    quiet: bool

    def notify(self, notices: Iterable[str]) -> None:
        for message in () if self.quiet else notices:
            notice(message)

    def print_policy(self) -> int:
        from enforcer.api.render import render

        print(render(self.policy, self.run_context.context))
        return 0


def under_signing(run_context: RunContext, options: "Namespace") -> RunContext:
    watching = getattr(options, "watch_policy", False)
    if run_context.loader or options.signing or options.trust_store or watching:
        run_context = governed(run_context)
    if loader := run_context.loader:
        loader.take_flags(options.signing, options.trust_store, options.without, watching)
        if loader.mandate and loader.mandate.binds and os.geteuid():  # the user can write their own cache
            run_context = run_context._replace(cache=Cache(run_context.places.cache, distrusted=("seccomp", "netlink")))
    return run_context


def library_of(run_context: RunContext) -> PolicyPath:
    library = PolicyPath(
        profiles=f"{dirs.shipped('policies')}/profiles",
        directories=tuple(dict.fromkeys(f"{each.config}/policies" for each in (run_context.places, dirs.SYSTEM))),
        parse=lambda text: run_context.cache.get("toml", text, lambda: parse_toml(text)),
    )
    return run_context.loader.verifying(library) if run_context.loader else library


def load_policy(options: "Namespace", command: str = "", launching: bool = False) -> Loaded:
    run_context = build_context(options.workspace, options.user, os.environ)
    run_context = under_signing(run_context, options)
    policy = load(selection(options, command), library_of(run_context), run_context.context)
    if options.workspace is None:
        _refuse_broad_workspace(policy, run_context)
    return completed(Loaded(policy, run_context, options.quiet), command, launching)


def completed(loaded: Loaded, command: str, launching: bool) -> Loaded:
    """Add to the profiles of agents and toolchains what this machine has of them."""
    policy, run_context = loaded.policy, loaded.run_context
    if agents_in(policy.sources):
        from enforcer.features.agents.profile import complete_agent_profiles

        policy = complete_agent_profiles(policy, run_context, command)
    found: dict[str, Any] = {}
    if any(source.name in _TOOLCHAINS for source in policy.sources):
        from enforcer.features.toolchains.profiles import complete

        policy, found = complete(policy, run_context, _TOOLCHAINS, launching)
        loaded.notify(dict.fromkeys(message for findings in found.values() for message in findings.notices))
    if policy.network and policy.network.packages:
        from enforcer.features.packages.registries import with_registries

        policy = with_registries(policy, run_context, found, launching)
    return loaded._replace(policy=policy)


def _refuse_broad_workspace(policy: Policy, run_context: RunContext) -> None:
    """Starting in the wrong directory must not hand over everything."""
    workspace = run_context.context.workspace
    granted = any(
        grant.rank == BUILT_IN and grant.prefix == workspace for grant in policy.files.patterns["allow_globs"]
    )
    if granted and paths.within(run_context.context.resolve(run_context.account.home), workspace):
        raise PolicyError(
            f"the workspace would be {workspace}, which holds the whole home directory; "
            f"change to a project's directory, or say --workspace {workspace} if you mean it"
        )
