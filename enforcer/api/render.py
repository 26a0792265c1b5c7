"""The merged policy as TOML that loads back with the same meaning."""

from collections.abc import Iterator
from typing import Any

from enforcer.api.toml_writer import Remark, toml_table, toml_value
from enforcer.core.policy.context import Context
from enforcer.core.policy.fields import APART, GLOBS, JOINED, LAST, Field
from enforcer.core.policy.files.rules import RESTRICTION_KEYS
from enforcer.core.policy.load.selection import LEFT_OPEN
from enforcer.core.policy.match import globs
from enforcer.core.policy.model import FORMAT_VERSION, GovernanceStatus, Policy
from enforcer.core.policy.redaction import REDACTED
from enforcer.core.policy.table import BUILT_IN, Table, listed
from enforcer.core.sections.merge import format_of, sections_of
from enforcer.core.sections.section import Tables


def render(policy: Policy, context: Context) -> str:
    """Return the merged policy as TOML."""
    if policy.governance:
        return _governed(policy.governance, context)
    known = format_of(policy.features).keys or {}
    tables: Tables = {"meta": {"version": FORMAT_VERSION}}
    for source in policy.sources:
        for name, data in source.data.items():
            if known[name].merge != APART:
                _join(tables.setdefault(name, {}), Table(source, data, (name,)), known[name], context)
    apart = [block for section in sections_of(policy.features) for block in section.render(tables, policy)]
    apart.sort(key=lambda block: (not block[0].startswith("[network."), block[0] == "[[rule]]"))
    head = ["# Merged from: " + toml_value(", ".join(source.name for source in policy.sources))]
    head += [
        f"# Loaded as one file, the exceptions in {key} lift more than they do here." for key in _flattened(policy)
    ]
    blocks = [*((f"[{name}]", table) for name, table in tables.items()), *apart]
    return "\n\n".join(["\n".join(head), *(toml_table(header, table) for header, table in blocks)])


def _governed(governance: GovernanceStatus, context: Context) -> str:
    """Render the user's own policy, with the mandate in comments, since no policy may restate the mandate."""
    lines = [toml_value(line)[1:-1] for line in governance.lines]
    if governance.mandate_policy:
        stated = (source for source in governance.mandate_policy.sources if source.rank != BUILT_IN)
        rows = ((key, value) for source in stated for key, value in source.data.items())
        lines += [f"  {key} = {' '.join(toml_value(_unspelled(value)).split())}" for key, value in rows]
    return "".join(f"# {line}\n" for line in lines) + render(governance.own, context)


def _unspelled(section: Any) -> Any:
    """Redact a section's upstream proxy, whose URL may hold a password."""
    return section | {"upstream_proxy": REDACTED} if "upstream_proxy" in section else section


def _join(merged: dict[str, Any], table: Table, declared: Field, context: Context) -> None:
    """Lay one source's table over the weaker sources', by each key's merge rule."""
    assert declared.keys
    for key, value in table.data.items():
        rule = declared.keys[key].merge
        if callable(rule):
            merged[key] = rule(merged.get(key), value, table, context)
        elif rule == LAST:
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
        elif rule != APART:
            items = [_expanded(text, context) for text in listed(value)] if rule == GLOBS else listed(value)
            if rule != JOINED and table.source.rank == BUILT_IN and table.source.name != LEFT_OPEN:
                # A profile's item comes in through `extends` or as a default, so that it keeps its rank.
                items = [Remark(text, table.source.name) for text in items]
            merged[key] = list(dict.fromkeys([*merged.get(key, ()), *items]))


def _flattened(policy: Policy) -> Iterator[str]:
    """Yield the lists in which an exception is weaker than another source's pattern, which one file cannot say."""
    for key in RESTRICTION_KEYS:
        patterns = policy.files.patterns[key]
        strongest = max((pattern.rank for pattern in patterns if not pattern.exception), default=BUILT_IN)
        if any(pattern.exception and BUILT_IN < pattern.rank < strongest for pattern in patterns):
            yield key
    strongest = max((rank for _, rank in policy.environment.dropped), default=BUILT_IN)
    if any(BUILT_IN < rank < strongest for _, rank in policy.environment.passed):
        yield "env.pass"


def _expanded(text: str, context: Context) -> str:
    return ("!" if text.startswith("!") else "") + context.expand(text.removeprefix("!"), globs.quote)
