"""Put new file rules in force: in the kernel's automaton, in the broker, and in the gate.

- Nothing changes until the commit that ``prepare`` returns is called.
- The disk is the sandbox's by now, so a new scan adds only the new grants and the enforcer's own files.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from enforcer.core.plan.files.path_rules import OWN_REASONS
from enforcer.core.plan.model import Plan
from enforcer.core.plan.scan import Scan, rule_id
from enforcer.core.policy.files.rules import GRANT_KEYS, HIDE, Files
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.model import Policy
from enforcer.core.policy.table import BUILT_IN
from enforcer.core.sandbox.scan.scan import scan_and_plan
from enforcer.core.supervisor.loop import Task
from enforcer.core.supervisor.state import RunState
from enforcer.core.supervisor.workers.fork_call import call_in_child
from enforcer.features.live_policy.pinned_paths import PinnedPaths
from enforcer.features.live_policy.plan import STATIC_HERE, FilePatch, file_patch, is_patchable, meaning

if TYPE_CHECKING:
    from enforcer.core.ebpf.cgroup_rules import Automaton


def view(files: Files) -> object:
    """Return a value that is equal for file rules that mean the same."""
    return files._replace(patterns={}, default_rules=frozenset(), logs_listings=False), {
        key: set(map(meaning, group)) for key, group in files.patterns.items()
    }


def prepare(
    state: RunState, pinned: PinnedPaths, policy: Policy
) -> Task[tuple[list[str], Callable[[], Task[str]] | None]]:
    """Return why part of the change must wait, and the function that commits the rest."""
    plan, broker = state.plan, state.broker
    if not (is_patchable(plan) and broker):
        return [STATIC_HERE] if view(policy.files) != view(pinned.launched.files) else [], None
    change = file_patch(plan, pinned.launched.files, policy.files)
    found, automaton = yield from call_in_child(partial(_work_out, state, pinned, change))
    scan = plan.scan._replace(**found)
    scanned = {grant.rule_id for grant in scan.grants}
    absent = [
        f"{pattern.text}: nothing is there to grant"
        for key, pattern in change.granted
        if rule_id(key, pattern) not in scanned
    ]

    def commit() -> Task[str]:
        if automaton and state.kernel:
            state.kernel.replace_automaton(automaton)
        yield from broker.apply_patch(change.files.patterns, scan)
        plan.rules.apply_patch(change.files.patterns, scan)
        return ""

    return change.waiting + absent, commit


def _work_out(state: RunState, pinned: PinnedPaths, change: FilePatch) -> "tuple[dict[str, Any], Automaton | None]":
    """Return the scan's new fields, and the new automaton if the kernel runs one."""
    plan = state.plan
    policy = plan.policy._replace(files=change.files)
    found = _rescan(plan, policy, pinned, change)
    if not (plan.interception.in_kernel and state.kernel):
        return found, None
    scan = plan.scan._replace(**found)
    patched = plan._replace(policy=policy, scan=scan, view=plan.view.patched(change.files, scan))
    return found, state.kernel.automaton(patched)


def _rescan(plan: Plan, policy: Policy, pinned: PinnedPaths, change: FilePatch) -> dict[str, Any]:
    """Return the scan's grants, restrictions and public paths under the new rules."""
    old, fresh = plan.scan, Scan("")
    if added := {rule_id(key, pattern) for key, pattern in change.granted}:
        fresh = scan_and_plan(policy, pinned.run_context, plan.host).scan
    gone = _grant_ids(plan.policy.files) - _grant_ids(change.files)
    grants = [grant for grant in old.grants if grant.rule_id not in gone]
    grants += [grant for grant in fresh.grants if grant.rule_id in added]
    restrictions = dict.fromkeys(
        (*old.restrictions, *(restriction for restriction in fresh.restrictions if restriction.rule_id in OWN_REASONS))
    )
    hidden = GlobSet(pattern for pattern in change.files.patterns[HIDE] if pattern.rank != BUILT_IN)
    public = tuple(path for path in old.public if not hidden.match(path))
    return {"grants": tuple(grants), "restrictions": tuple(restrictions), "public": public}


def _grant_ids(files: Files) -> set[str]:
    return {rule_id(key, pattern) for key in GRANT_KEYS for pattern in files.patterns[key]}
