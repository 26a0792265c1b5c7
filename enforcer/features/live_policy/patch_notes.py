"""Say when a patch's entry has come or gone, but another one decides."""

from collections.abc import Callable, Iterator
from typing import Any

from enforcer.core.policy.context import Context
from enforcer.core.policy.exec.evaluator import ExecEvaluator
from enforcer.core.policy.exec.examples import example
from enforcer.core.policy.files.rules import GRANT_KEYS, HIDE
from enforcer.core.policy.match import globs
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.match.hosts import parse_pattern
from enforcer.core.policy.model import Policy
from enforcer.core.policy.network.ask_evaluator import evaluator_for
from enforcer.core.policy.network.rules import UNNAMED
from enforcer.core.policy.verdict import ALLOW, MANDATE, Verdict

Items = Callable[[tuple[str, ...]], list[Any]]  # of a list, by its section and key


def in_vain(policy: Policy, added: Items, removed: Items, context: Context) -> Iterator[str]:
    """Yield a note for each host, program or grant of a patch that another entry overrules."""
    yield from _hosts(policy, added, removed)
    yield from _programs(policy, added)
    yield from _grants(policy, added, context)


def _hosts(policy: Policy, added: Items, removed: Items) -> Iterator[str]:
    if policy.network:
        evaluator = evaluator_for(policy.network)
        for items, meant in ((added, True), (removed, False)):
            for pattern in map(parse_pattern, items(("network", "allowed_hosts"))):
                if (
                    pattern.exact
                    and (verdict := evaluator.connect(pattern.host, pattern.port, UNNAMED)).allowed != meant
                ):
                    yield _still(pattern, verdict)


def _programs(policy: Policy, added: Items) -> Iterator[str]:
    """Yield a note for each allowed program that the mandate decides. A patch's rules go ahead of all others."""
    if policy.rules and policy.rules[0].mandated:
        evaluator = ExecEvaluator(policy.rules, policy.default_action)
        for rule in added(("rule",)):
            name = rule.get("exe_basename", rule.get("exe"))
            if rule["action"] == ALLOW and isinstance(name, str):
                verdict = evaluator.evaluate(example([name]))
                if verdict.rule_id.startswith(MANDATE):
                    yield _still(name, verdict)


def _grants(policy: Policy, added: Items, context: Context) -> Iterator[str]:
    texts = [text for key in GRANT_KEYS for text in added(("filesystem", key)) if text not in context.lists]
    hidden = GlobSet(policy.files.patterns[HIDE] if texts else ())
    for text in texts:
        if restriction := next(
            filter(None, (hidden.match(pattern.prefix) for pattern in globs.parse(text, context))), None
        ):
            yield f"{text} is still hidden, by {restriction.text}"


def _still(subject: object, verdict: Verdict) -> str:
    return f"the verdict on {subject} is still {verdict.action}: {verdict.reason} [{verdict.rule_id}]"
