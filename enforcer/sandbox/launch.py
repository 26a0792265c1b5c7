"""Start a sandbox from a plan, up to the moment before its command runs."""

from typing import NamedTuple

from enforcer.linux import process
from enforcer.plan.build import Plan
from enforcer.plan.host import ABI_SCOPES
from enforcer.sandbox import artefacts
from enforcer.sandbox.init import COMMAND, GATE, ROOT, Command, Init
from enforcer.sandbox.site import Site
from enforcer.sandbox.spawn import NAMESPACES, Child, spawn


class Sandbox(NamedTuple):
    """Built, and waiting to be told GO."""

    init: Child
    command: int  # a pidfd
    root: int  # the view's root directory
    gate: int | None  # the seccomp listener
    listeners: list[tuple[str, int]]  # the proxy's, by role


def begin(plan: Plan, command: Command, site: Site) -> Child:
    """Start init, which builds the sandbox while the caller gets on with something else."""
    filters = artefacts.filters(site.cache, plan.policy.denied_syscalls, plan.host.landlock_abi < ABI_SCOPES)
    batches = artefacts.batches(site.cache) if plan.egress.isolated else None
    flags = NAMESPACES | process.CLONE_NEWNET * plan.egress.isolated
    return spawn(flags, Init(plan, command, site.account, filters, batches).run)


def built(init: Child) -> Sandbox:
    """Like ``begin``, raises MissingLayerError, with nothing left behind, if the host turns out to lack a layer."""
    handed = list(zip(*init.ready(), strict=True))
    named = dict(handed)
    listeners = [(role, fd) for role, fd in handed if role not in (COMMAND, ROOT, GATE)]
    return Sandbox(init, named[COMMAND], named[ROOT], named.get(GATE), listeners)
