"""The ``[[rule]]`` tables."""

from collections.abc import Sequence
from functools import partial

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.exec.keys import KEYS
from enforcer.core.policy.load.table import Source, Table
from enforcer.core.policy.verdict import ALLOW, ASK, DENY, REDIRECT
from enforcer.core.startup.light import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from enforcer.core.policy.exec.redirects import Replacement

MAX_RULES = 100_000
ACTIONS = {"allow": ALLOW, "deny": DENY, "block": DENY}
ASKING_ACTIONS = {**ACTIONS, "ask": ASK, "approve": ASK}

_CONDITION_KEYS = {key + suffix: (key, bool(suffix)) for key in KEYS for suffix in ("", "_not")}
_KEYS = frozenset(("id", "name", "action", "reason", "message", "redirect_to", *_CONDITION_KEYS))


class Condition(NamedTuple):
    key: str
    negated: bool
    fail_closed: bool
    items: list[Any]


class Rule(NamedTuple):
    id: str
    action: str
    reason: str
    conditions: tuple[Condition, ...]
    from_flag: bool
    redirect: "Replacement | None" = None
    mandated: bool = False


def read_rules(sources: Sequence[Source], context: Context) -> tuple[Rule, ...]:
    """In the order they are tried: the strongest source's first."""
    groups = [Table(source, source.data).tables("rule") for source in reversed(sources)]
    if sum(map(len, groups)) > MAX_RULES:
        raise too_many_rules(sources[-1].name)
    rules = []
    for tables in groups:
        seen = set()
        for table in tables:
            rule = _read_rule(table.only(_KEYS), context)
            if rule.id in seen:
                raise table.error(table.spelling("id", "name"), f"'{rule.id}' is used twice; give each rule its own")
            seen.add(rule.id)
            rules.append(rule)
    return tuple(rules)


def too_many_rules(source: str) -> PolicyError:
    return PolicyError(f"{source}: more than {MAX_RULES:,} rules; one rule can list many programs")


def _read_rule(table: Table, context: Context) -> Rule:
    rule_id = table.value(table.spelling("id", "name"), str)
    if not rule_id:
        raise table.error("", 'a rule needs an id, such as id = "no-curl"')
    if rule_id.startswith("<"):
        raise table.error(table.spelling("id", "name"), "ids in angle brackets are the enforcer's own; choose another")
    word = table.choice("action", (*ASKING_ACTIONS, REDIRECT))
    if word is None:
        raise table.error("", f'rule \'{rule_id}\' needs action = "allow" or action = "deny"')
    action, redirect = ASKING_ACTIONS.get(word, word), None
    if action == REDIRECT or "redirect_to" in table.data:
        from enforcer.core.policy.exec.redirects import read_replacement

        redirect = read_replacement(table, action, context)
    conditions = []
    for spelled, (key, negated) in _CONDITION_KEYS.items():
        if spelled in table.data:
            fail_closed = (action != ALLOW) != negated
            groups = table.each(spelled, partial(_read_value, key, context, fail_closed), KEYS[key].kind)
            if not groups:
                raise table.error(spelled, "the list is empty; give it a value or remove the key")
            conditions.append(Condition(key, negated, fail_closed, [item for group in groups for item in group]))
    reason = table.value(table.spelling("reason", "message"), str) or ""
    return Rule(rule_id, action, reason, tuple(conditions), from_flag=not table.source.text, redirect=redirect)


def _read_value(key: str, context: Context, fail_closed: bool, value: object) -> Sequence[Any]:
    return KEYS[key].read(value, context, fail_closed)
