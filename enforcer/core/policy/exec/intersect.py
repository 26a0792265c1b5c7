"""Exec rules under a mandate: its list stands ahead of the run's own, and each gives a verdict."""

from collections.abc import Sequence

from enforcer.core.policy.exec.rules import Rule
from enforcer.core.policy.verdict import ALLOW, DEFAULT_RULE, MANDATE


def mandated_rules(rules: Sequence[Rule], default_action: str) -> tuple[Rule, ...]:
    """Return the mandate's rules, marked as such, or nothing if they allow everything.

    The default becomes a rule, so that it binds the top-level command too.
    """
    if default_action != ALLOW:
        rules = (*rules, Rule(DEFAULT_RULE, default_action, "no rule allows it", (), from_flag=False))
    if all(rule.action == ALLOW for rule in rules):
        return ()
    return tuple(rule._replace(id=MANDATE + rule.id, mandated=True) for rule in rules)
