"""Exec rules under a mandate: its list stands ahead of the run's own, and each gives a verdict."""

from collections.abc import Sequence

from enforcer.policy.ceiling.verdicts import by_mandate, outranks
from enforcer.policy.exec_judge import ExecJudge
from enforcer.policy.exec_request import ExecRequest, Program
from enforcer.policy.exec_rules import Rule
from enforcer.policy.verdict import ALLOW, DEFAULT_RULE, DENY, MANDATE, REDIRECT, Verdict

# The run's default decided, but the command itself must not be excused from it: that would skip the mandate's rule.
_UNEXCUSED = -1


def mandated_rules(rules: Sequence[Rule], default_action: str) -> tuple[Rule, ...]:
    """The default becomes a rule, so that it binds the command itself too."""
    last = [Rule(DEFAULT_RULE, default_action, "no rule allows it", (), from_flag=False)] * (default_action != ALLOW)
    if all(rule.action == ALLOW for rule in (*rules, *last)):
        return ()
    return tuple(rule._replace(id=MANDATE + rule.id, mandated=True) for rule in (*rules, *last))


class BoundedExecJudge(ExecJudge):
    def first_match(self, request: ExecRequest, candidates: list[int]) -> int | None:
        mandates = super().first_match(request, [index for index in candidates if self.rules[index].mandated])
        action = ALLOW if mandates is None else self.rules[mandates].action
        if action == DENY:
            return mandates
        own = super().first_match(request, [index for index in candidates if not self.rules[index].mandated])
        if outranks(action, self._default_action if own is None else self.rules[own].action):
            return mandates
        return _UNEXCUSED if own is None and action != ALLOW else own

    def verdict(self, index: int | None, program: Program) -> Verdict:
        if index == _UNEXCUSED:
            return super().verdict(None, program)._replace(rule_id="<unlisted>")
        verdict = super().verdict(index, program)
        mandated = index is not None and self.rules[index].mandated
        return by_mandate(verdict) if mandated and verdict.action != REDIRECT else verdict
