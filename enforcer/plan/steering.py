"""What a plan says of file redirects, and of git's guardrails."""

from collections.abc import Iterator

from enforcer import paths
from enforcer.plan.brokering import Brokering
from enforcer.plan.path_rules import PathRules
from enforcer.plan.strength import BROKER, OFF, Entry
from enforcer.policy.files import READ, WRITE, Files
from enforcer.policy.model import Policy
from enforcer.policy.table import BUILT_IN
from enforcer.policy.verdict import ALLOW

_UNSERVED = 'needs the broker, which needs a seccomp listener and a mode other than "static"'


def redirect_entries(files: Files, brokering: Brokering) -> list[Entry]:
    if not brokering.redirects:
        return [Entry(rule.id, "broker", OFF, _UNSERVED) for rule in files.redirects]
    return [
        Entry(rule.id, "broker", BROKER, f"writes go to {rule.to}; exec sees the original") for rule in files.redirects
    ]


def redirect_refusals(files: Files, rules: PathRules) -> Iterator[str]:
    """A redirect grants nothing."""
    for rule in files.redirects:
        if denial := rules.denial(WRITE, rule.to, True) or rules.denial(READ, rule.to, True):
            advice = "choose a folder in the workspace, or make it and grant it with --allow"
            yield f"{rule.id} cannot send writes to {rule.to}: {denial.reason}; {advice}"


def shadowed_guardrails(policy: Policy) -> Iterator[str]:
    """The first match wins, and a profile's rules come last."""
    own = sum(len(source.data.get("rule", ())) for source in policy.sources if source.rank == BUILT_IN)
    for rule in policy.rules[:-own] if own else ():
        keys = {condition.key for condition in rule.conditions}
        named = (item for each in rule.conditions if not each.negated for item in each.items if isinstance(item, str))
        any_git = "git" in map(paths.base, named) or keys.isdisjoint(("exe", "exe_basename", "exe_sha256"))
        if (
            rule.action == ALLOW
            and not rule.mandated
            and any_git
            and not any(key.startswith(("argv", "git")) for key in keys)
        ):
            yield f"rule {rule.id} can allow git before git-guardrails is asked; give it git_does_not to keep them"
