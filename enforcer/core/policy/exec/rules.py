"""The ``[[rule]]`` tables."""

from collections.abc import Mapping, Sequence
from functools import partial

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.exec.keys import Key
from enforcer.core.policy.exec.request import Program
from enforcer.core.policy.table import Source, Table
from enforcer.core.policy.verdict import ALLOW, ASK, DENY, REDIRECT, Verdict
from enforcer.core.startup.light import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from enforcer.core.policy.exec.redirects import Replacement

MAX_RULES = 100_000
ACTIONS = {"allow": ALLOW, "deny": DENY, "block": DENY}
ASKING_ACTIONS = {**ACTIONS, "ask": ASK, "approve": ASK}


class Condition(NamedTuple):
    """One match key of a rule, with its values."""

    key: str
    kind: Key
    negated: bool
    fail_closed: bool
    items: list[Any]


class Rule(NamedTuple):
    """One exec rule, which matches when all its conditions hold."""

    id: str
    action: str
    reason: str
    conditions: tuple[Condition, ...]
    from_flag: bool
    redirect: "Replacement | None" = None
    mandated: bool = False


class Redirection(Verdict):
    """The verdict of a redirect rule, with what it takes to carry it out."""

    rule: Rule
    program: Program


def read_rules(sources: Sequence[Source], context: Context, keys: Mapping[str, Key]) -> tuple[Rule, ...]:
    """Return the rules in the order they are tried: the strongest source's first."""
    cheapest_first = sorted(keys, key=lambda name: keys[name].needs_process)
    spellings = {name + suffix: (name, keys[name]) for name in cheapest_first for suffix in ("", "_not")}
    groups = [Table(source, source.data).tables("rule") for source in reversed(sources)]
    if sum(map(len, groups)) > MAX_RULES:
        raise too_many_rules(sources[-1].name)
    rules = []
    for tables in groups:
        seen = set()
        for table in tables:
            rule = _read_rule(table, context, spellings)
            if rule.id in seen:
                raise table.error("id", f"'{rule.id}' is used twice; give each rule its own")
            seen.add(rule.id)
            rules.append(rule)
    return tuple(rules)


def too_many_rules(source: str) -> PolicyError:
    return PolicyError(f"{source}: more than {MAX_RULES:,} rules; one rule can list many programs")


def _read_rule(table: Table, context: Context, spellings: Mapping[str, tuple[str, Key]]) -> Rule:
    rule_id = table.value("id", str)
    if not rule_id:
        raise table.error("", 'a rule needs an id, such as id = "no-curl"')
    if rule_id.startswith("<"):
        raise table.error("id", "ids in angle brackets are the enforcer's own; choose another")
    word = table.choice("action", (*ASKING_ACTIONS, REDIRECT))
    if word is None:
        raise table.error("", f'rule \'{rule_id}\' needs action = "allow" or action = "deny"')
    action, redirect = ASKING_ACTIONS.get(word, word), None
    if action == REDIRECT or "redirect_to" in table.data:
        from enforcer.core.policy.exec.redirects import read_replacement

        redirect = read_replacement(table, action, context)
    conditions = []
    for spelled, (name, key) in spellings.items():
        if spelled in table.data:
            negated = spelled != name
            fail_closed = (action != ALLOW) != negated
            groups = table.each(spelled, partial(_read_value, key, context, fail_closed), key.kind)
            if not groups:
                raise table.error(spelled, "the list is empty; give it a value or remove the key")
            conditions.append(Condition(name, key, negated, fail_closed, [item for group in groups for item in group]))
    reason = table.value("reason", str) or ""
    return Rule(rule_id, action, reason, tuple(conditions), from_flag=not table.source.text, redirect=redirect)


def _read_value(key: Key, context: Context, fail_closed: bool, value: object) -> Sequence[Any]:
    return key.read(value, context, fail_closed)
