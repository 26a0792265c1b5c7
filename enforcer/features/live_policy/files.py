"""Put new file rules in force: in the kernel's automaton, in the broker, and in the gate."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from enforcer.core.plan.build import Plan
from enforcer.core.plan.files.path_rules import OWN_REASONS
from enforcer.core.plan.scan import Survey, rule_id
from enforcer.core.policy.files.rules import GRANT_KEYS, HIDE, Files
from enforcer.core.policy.load.table import BUILT_IN
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.model import Policy
from enforcer.core.sandbox.scan.scan import plan_here
from enforcer.core.supervisor.control.handlers import Parts
from enforcer.core.supervisor.loop import Task
from enforcer.core.supervisor.workers.fork_call import aside
from enforcer.features.live_policy.pinned_paths import SettledPaths
from enforcer.features.live_policy.plan import STATIC_HERE, Amendment, amendment, is_amendable, meaning

if TYPE_CHECKING:
    from enforcer.core.ebpf.cgroup_rules import Automaton


def view(files: Files) -> object:
    return files._replace(patterns={}), {key: set(map(meaning, group)) for key, group in files.patterns.items()}


def prepare(
    parts: Parts, settled: SettledPaths, policy: Policy
) -> Task[tuple[list[str], Callable[[], Task[str]] | None]]:
    """Why some of it must wait, and how to commit the rest."""
    plan, broker = parts.plan, parts.broker
    if not (is_amendable(plan) and broker):
        return [STATIC_HERE] * (view(policy.files) != view(settled.launched.files)), None
    change = amendment(plan, settled.launched.files, policy.files)
    found, automaton = yield from aside(partial(_work_out, parts, settled, change))
    survey = plan.survey._replace(**found)
    surveyed = {grant.rule_id for grant in survey.grants}
    absent = [
        f"{each.text}: nothing is there to grant" for key, each in change.granted if rule_id(key, each) not in surveyed
    ]

    def commit() -> Task[str]:
        if automaton and parts.kernel:
            parts.kernel.replace_automaton(automaton)
        yield from broker.amend(change.files.patterns, survey)
        plan.rules.amend(change.files.patterns, survey)
        return ""

    return change.waiting + absent, commit


def _work_out(parts: Parts, settled: SettledPaths, change: Amendment) -> "tuple[dict[str, Any], Automaton | None]":
    """What the survey now holds, and the automaton if the kernel runs one."""
    plan = parts.plan
    policy = plan.policy._replace(files=change.files)
    found = _resurvey(plan, policy, settled, change)
    if not (plan.brokering.in_kernel and parts.kernel):
        return found, None
    survey = plan.survey._replace(**found)
    amended = plan._replace(policy=policy, survey=survey, view=plan.view.amended(change.files, survey))
    return found, parts.kernel.automaton(amended)


def _resurvey(plan: Plan, policy: Policy, settled: SettledPaths, change: Amendment) -> dict[str, Any]:
    """The disk is the sandbox's by now, so a second look gives only the new grants and the enforcer's own files."""
    old, fresh = plan.survey, Survey("")
    if added := {rule_id(key, each) for key, each in change.granted}:
        fresh = plan_here(policy, settled.site, plan.host).survey
    gone = _grant_ids(plan.policy.files) - _grant_ids(change.files)
    grants = [each for each in old.grants if each.rule_id not in gone]
    grants += [each for each in fresh.grants if each.rule_id in added]
    covers = dict.fromkeys((*old.covers, *(each for each in fresh.covers if each.rule_id in OWN_REASONS)))
    hidden = GlobSet(each for each in change.files.patterns[HIDE] if each.rank != BUILT_IN)
    public = tuple(path for path in old.public if not hidden.match(path))
    return {"grants": tuple(grants), "covers": tuple(covers), "public": public}


def _grant_ids(files: Files) -> set[str]:
    return {rule_id(key, each) for key in GRANT_KEYS for each in files.patterns[key]}
