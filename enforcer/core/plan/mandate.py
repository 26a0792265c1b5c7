"""The mandate's part of a plan. Its rules and patterns are listed with the run's own; this adds its lists."""

from collections.abc import Sequence

from enforcer.core.plan.strength import BROKER, KERNEL, RuleStrength
from enforcer.core.policy.model import Policy
from enforcer.core.policy.verdict import MANDATE


def mandate_entries(mandate: Policy, entries: Sequence[RuleStrength]) -> list[RuleStrength]:
    """Return entries for the mandate's grants and network lists, each as strong as the entry that it rests on."""
    by_rule = {entry.rule: entry for entry in entries}
    found = []
    if mandate.files.confined and (files := by_rule.get("filesystem")):
        found.append(files._replace(rule=f"{MANDATE}filesystem", note="the grants listed are those that both give"))
    if (network := mandate.network) and (pin := by_rule.get("network")):
        lists = network.lists
        strength = BROKER if pin.strength == KERNEL else pin.strength
        found.append(RuleStrength(f"{MANDATE}network", "proxy", strength, pin.note if strength != BROKER else ""))
        found += [found[-1]._replace(rule=f"{MANDATE}{key}:{item}") for key, items in lists.items() for item in items]
    return found
