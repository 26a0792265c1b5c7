"""``why exec``, with any redirect followed to what would run."""

import shlex

from enforcer.core.policy.exec.redirects import Redirection
from enforcer.core.policy.exec.request import Lineage
from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.core.supervisor.exec.decider import ExecDecider
from enforcer.core.supervisor.intercept.path_lookup import Found, Lookup
from enforcer.core.supervisor.loop import Task


def explain(
    decider: ExecDecider, lookup: Lookup, found: Found, argv: list[str], lineage: Lineage, details: dict[str, str]
) -> Task[Verdict]:
    verdict = yield from decider.decide(lookup, found, argv, caller=0, lineage=lineage)
    if not isinstance(verdict, Redirection):
        return verdict
    outcome = yield from decider.follow(verdict, lookup, caller=0, lineage=lineage)
    if outcome.verdict.action == DENY:
        return outcome.verdict
    details["redirect_to"] = shlex.join([outcome.path, *outcome.argv[1:]])
    if not outcome.verdict.allowed:
        details["then"] = f"{outcome.verdict.action}: {outcome.verdict.reason} [{outcome.verdict.rule_id}]"
    return verdict
