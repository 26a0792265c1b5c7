"""The merged policy as TOML."""

import json
from collections.abc import Mapping
from typing import Any

from enforcer.policy import globs
from enforcer.policy.context import Context
from enforcer.policy.files import GRANT_KEYS, LIMIT_KEYS, SOCKETS
from enforcer.policy.model import FORMAT_VERSION, Policy

_GLOB_KEYS = (*GRANT_KEYS, *LIMIT_KEYS, SOCKETS)
_LIST_KEYS = frozenset(
    (
        *_GLOB_KEYS,
        *("allowed_hosts", "denied_hosts", "private_hosts", "allowed_cidrs", "allowed_local_ports"),
        *("deny", "allow", "pass", "drop"),
    )
)


def render(policy: Policy, context: Context) -> str:
    merged: dict[str, dict[str, Any]] = {"meta": {"version": FORMAT_VERSION}}
    for source in policy.sources:
        for name, section in source.data.items():
            if name != "rule":
                _join(merged.setdefault(name, {}), section)
    merged["meta"].pop("extends", None)
    merged["meta"]["default_action"] = policy.default_action
    files = merged.get("filesystem", {})
    for key in files.keys() & _GLOB_KEYS:
        files[key] = list(dict.fromkeys(_expanded(text, context) for text in files[key]))
    if policy.environment.fixed:
        merged["env"]["set"] = policy.environment.fixed
    blocks = ["# Merged from: " + _value(", ".join(source.name for source in policy.sources))]
    blocks += [_block(f"[{name}]", section) for name, section in merged.items()]
    for source in reversed(policy.sources):
        rules = source.data.get("rule", [])
        blocks += [_block("[[rule]]", rule) for rule in (rules if isinstance(rules, list) else [rules])]
    return "\n\n".join(blocks)


def _join(merged: dict[str, Any], section: Mapping[str, Any]) -> None:
    for key, value in section.items():
        if key in _LIST_KEYS:
            merged[key] = [*merged.get(key, ()), *(value if isinstance(value, list) else [value])]
        elif isinstance(value, dict):
            merged[key] = merged.get(key, {}) | value
        else:
            merged["block" if key == "block_all" else key] = value


def _expanded(text: str, context: Context) -> str:
    return "!" * text.startswith("!") + context.expand(text.removeprefix("!"), globs.quote)


def _block(header: str, table: Mapping[str, Any]) -> str:
    return "\n".join([header, *(f"{key} = {_value(value)}" for key, value in table.items())])


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_value(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        items = [_value(item) for item in value]
        short = f"[{', '.join(items)}]"
        return short if len(short) <= 90 else "[\n" + "".join(f"  {item},\n" for item in items) + "]"
    # JSON's scalars are TOML's, but for the escapes of characters beyond 16 bits.
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
