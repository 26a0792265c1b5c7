"""What a plan says of file redirects, and of git's guardrails."""

from collections.abc import Iterator

from enforcer.core.base import paths
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.plan.interception import Interception
from enforcer.core.plan.strength import BROKER, OFF, RuleStrength
from enforcer.core.policy.exec.evaluator import ExecEvaluator
from enforcer.core.policy.exec.examples import example
from enforcer.core.policy.exec.rules import Rule
from enforcer.core.policy.files.rules import READ, WRITE, Files
from enforcer.core.policy.load.table import BUILT_IN
from enforcer.core.policy.model import Policy
from enforcer.core.policy.verdict import ALLOW, DENY

_HARMFUL = ("git push --force", "git push origin main", "git reset --hard", "git clean -f")
_UNSERVED = 'needs the broker, which needs a seccomp listener and a mode other than "static"'


def redirect_entries(files: Files, interception: Interception) -> list[RuleStrength]:
    if not interception.redirects:
        return [RuleStrength(rule.id, "broker", OFF, _UNSERVED) for rule in files.redirects]
    return [
        RuleStrength(rule.id, "broker", BROKER, f"writes go to {rule.to}; exec sees the original")
        for rule in files.redirects
    ]


def redirect_refusals(files: Files, rules: PathRules) -> Iterator[str]:
    """A redirect grants nothing."""
    for rule in files.redirects:
        if denial := rules.denial(WRITE, rule.to, True) or rules.denial(READ, rule.to, True):
            advice = "choose a folder in the workspace, or make it and grant it with --allow"
            yield f"{rule.id} cannot send writes to {rule.to}: {denial.reason}; {advice}"


def shadowed_guardrails(policy: Policy) -> Iterator[str]:
    """The first match wins, and a profile's rules come last."""
    count = sum(len(source.data.get("rule", ())) for source in policy.sources if source.rank == BUILT_IN)
    if count and any(map(_asks_what_git_does, policy.rules[-count:])):
        for rule in policy.rules[:-count]:
            if rule.action == ALLOW and not rule.mandated and not _asks_what_git_does(rule) and _admits_harm(rule):
                advice = "remove it" if rule.from_flag else "give it git_does_not"
                yield f"rule {rule.id} can allow git before git-guardrails is asked; {advice} to keep them"


def _asks_what_git_does(rule: Rule) -> bool:
    return any(condition.key == "git_does" for condition in rule.conditions)


def _admits_harm(rule: Rule) -> bool:
    """Its conditions on arguments are tried on examples. Any others may hold."""
    keys = {condition.key for condition in rule.conditions}
    named = (
        item
        for condition in rule.conditions
        if not condition.negated
        for item in condition.items
        if isinstance(item, str)
    )
    if "git" not in map(paths.base, named) and not keys.isdisjoint(("exe", "exe_basename", "exe_sha256")):
        return False
    on_arguments = rule._replace(
        conditions=tuple(condition for condition in rule.conditions if condition.key.startswith("argv"))
    )
    evaluator = ExecEvaluator([on_arguments], DENY)
    return any(evaluator.evaluate(example(command.split())).allowed for command in _HARMFUL)
