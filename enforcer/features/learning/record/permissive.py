"""The permissive policy that ``--learn`` and ``--audit-only`` run under.

The user's own policy, the draft, is then only asked for its verdicts. What the enforcer protects whatever a policy
says is added when the run is planned, so nothing here can lift it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import EXACT, HIDE, RESTRICTION_KEYS, Files
from enforcer.core.policy.limits import Limits
from enforcer.core.policy.load.table import BUILT_IN
from enforcer.core.policy.match.addresses import parse_range
from enforcer.core.policy.match.globs import ANY_DEPTH, Pattern
from enforcer.core.policy.match.hosts import HostPattern
from enforcer.core.policy.model import Policy
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.syscalls import BUILT_IN_DENIALS
from enforcer.core.policy.verdict import ALLOW
from enforcer.features.secrets.hidden_files import hiding_sources

LEARN, AUDIT_ONLY = "learn", "audit-only"

_EVERY_HOST = (HostPattern("*", None),)
_EVERY_ADDRESS = (parse_range("0.0.0.0/0"), parse_range("::/0"))


class PermissiveMode(NamedTuple):
    mode: str
    draft: Policy


def make_permissive(
    draft: Policy, mode: str, context: Context, local_ports: Iterable[int], private_tmp: bool
) -> Policy:
    """``--learn`` lifts the defaults and keeps what is denied by name. ``--audit-only`` lifts both."""
    policy = _hiding_at_home(draft, context) if mode == LEARN else _without_denials(draft, context)
    network = policy.network or (Network() if mode == LEARN else None)  # only the proxy can record hosts
    return policy._replace(
        default_action=ALLOW,
        only_existing_programs=False,
        files=_all_granted(policy.files)._replace(private_tmp=private_tmp),
        network=network and _all_allowed(network, local_ports),
        permissive=PermissiveMode(mode, draft),
    )


def _hiding_at_home(draft: Policy, context: Context) -> Policy:
    """A profile looks for names such as ``.env`` in the trees that are granted, and now the home directory is one."""
    home, hidden = context.resolve(context.home), draft.files.patterns[HIDE]
    searches = (each for each in hidden if each.rank == BUILT_IN and each.floating and each.prefix == context.workspace)
    added = [search._replace(prefix=home, spelled=home) for search in searches if home != "/"]
    patterns = draft.files.patterns | {HIDE: tuple(dict.fromkeys((*hidden, *added)))}
    return draft._replace(files=draft.files._replace(patterns=patterns))


def _all_granted(files: Files) -> Files:
    """The broker does the recording, so the run is refused where there can be none."""
    grants = (*files.patterns["allow_globs"], Pattern("/", "/", "/", (ANY_DEPTH,)))
    return files._replace(
        patterns=files.patterns | {"allow_globs": grants}, mode=EXACT, require_enforced=True, hide_metadata=False
    )


def _all_allowed(network: Network, local_ports: Iterable[int]) -> Network:
    return network._replace(
        allowed_hosts=network.allowed_hosts + _EVERY_HOST,
        private_hosts=_EVERY_HOST,
        allowed_cidrs=network.allowed_cidrs + _EVERY_ADDRESS,
        local_ports=tuple(dict.fromkeys((*network.local_ports, *local_ports))),
    )


def _without_denials(draft: Policy, context: Context) -> Policy:
    files = draft.files._replace(patterns=draft.files.patterns | dict.fromkeys(RESTRICTION_KEYS, ()), redirects=())
    if network := draft.network:
        # A rule that names a program stays, as one that allows, so that the proxy finds out who connects.
        rules = tuple(rule._replace(action=ALLOW, reason="") for rule in network.rules if rule.programs)
        feeds = network.feeds and network.feeds._replace(denies=False)
        opened = () if network.block else network.published_ports
        network = network._replace(denied_hosts=(), block=False, rules=rules, feeds=feeds, published_ports=opened)
    return draft._replace(
        rules=(),
        require_race_free=False,
        files=hiding_sources(files, draft.secrets, context, len(draft.sources) + 1),
        network=network,
        denied_syscalls=draft.denied_syscalls & BUILT_IN_DENIALS,
        environment=draft.environment._replace(dropped=()),
        limits=Limits(),
    )
