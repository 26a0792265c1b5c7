"""Exec rules under a mandate: its list stands ahead of the run's own, and each gives a verdict."""

from collections.abc import Sequence

from enforcer.core.policy.exec.rules import Rule
from enforcer.core.policy.verdict import ALLOW, DEFAULT_RULE, MANDATE


def mandated_rules(rules: Sequence[Rule], default_action: str) -> tuple[Rule, ...]:
    """The default becomes a rule, so that it binds the command itself too."""
    last = [Rule(DEFAULT_RULE, default_action, "no rule allows it", (), from_flag=False)] * (default_action != ALLOW)
    if all(rule.action == ALLOW for rule in (*rules, *last)):
        return ()
    return tuple(rule._replace(id=MANDATE + rule.id, mandated=True) for rule in (*rules, *last))
