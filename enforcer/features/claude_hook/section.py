"""The ``[[sandbox]]`` tables, by which ``enforcer hook`` picks a sandbox for each command. A run ignores them."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from enforcer.core.policy.context import Context
from enforcer.core.policy.load.table import Source, Table

_ACTIONS = {"allow": "allow", "ask": "ask", "approve": "ask", "deny": "deny", "block": "deny"}
_KEYS = ("id", "name", "command_regex", "profiles", "policy", "action", "reason", "message")


class HookSandbox(NamedTuple):
    id: str
    patterns: tuple[re.Pattern[str], ...]
    profiles: tuple[str, ...]
    policy: str | None  # an absolute path, or a name in the policy directories
    action: str  # empty: the agent's own permissions decide
    reason: str

    @property
    def replaces(self) -> bool:
        """Whether its commands leave the hook's own sandbox for another."""
        return bool(self.profiles or self.policy)

    def matches(self, command: str) -> bool:
        """From the start, or ``echo git push`` would pass for a push."""
        return any(pattern.match(command) for pattern in self.patterns)

    def as_table(self) -> dict[str, object]:
        table = {"id": self.id, "command_regex": [pattern.pattern for pattern in self.patterns]}
        table |= {"profiles": list(self.profiles), "policy": self.policy or "", "action": self.action}
        return {key: value for key, value in {**table, "reason": self.reason}.items() if value}


def read_sandboxes(sources: Sequence[Source], context: Context) -> tuple[HookSandbox, ...]:
    """In the order they are tried: the strongest source's first."""
    tables = (table for source in reversed(sources) for table in Table(source, source.data).tables("sandbox"))
    return tuple(_read(table.only(_KEYS), context) for table in tables)


def _read(table: Table, context: Context) -> HookSandbox:
    if not (patterns := table.each("command_regex", _compile)):
        raise table.error("", "needs a command_regex, such as command_regex = 'git push( |$)'")
    sandbox = HookSandbox(
        id=table.value(table.spelling("id", "name"), str) or patterns[0].pattern,
        patterns=tuple(patterns),
        profiles=tuple(table.values("profiles", str)),
        policy=_policy(table, context),
        action=_ACTIONS.get(table.choice("action", _ACTIONS) or "", ""),
        reason=table.value(table.spelling("reason", "message"), str) or "",
    )
    if not (sandbox.replaces or sandbox.action):
        raise table.error("", "has no effect; give it profiles, a policy or an action")
    return sandbox


def _compile(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error})") from None


def _policy(table: Table, context: Context) -> str | None:
    if table.value("policy", str) is None:
        return None
    [reference] = table.each("policy", context.expand)
    if not reference:
        raise table.error("policy", "is empty; name a policy file, or remove the key")
    if "/" not in reference and not reference.endswith(".toml"):
        return reference
    return os.path.normpath(os.path.join(os.path.dirname(context.resolve(table.source.path)), reference))
