"""The merged policy as TOML that loads back with the same meaning."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from enforcer.policy import globs
from enforcer.policy.context import Context
from enforcer.policy.files import GRANT_KEYS, LIMIT_KEYS, SOCKETS, TRASH
from enforcer.policy.model import FORMAT_VERSION, Policy
from enforcer.policy.oversight import Oversight
from enforcer.policy.routes import joined_routes
from enforcer.policy.secrets import REDACTED
from enforcer.policy.syscalls import BUILT_IN_DENIALS, members
from enforcer.policy.table import BUILT_IN, Source, Table
from enforcer.policy.threat_feeds import local_lists
from enforcer.policy.upstream import spelled_password

_GLOB_KEYS = (*GRANT_KEYS, *LIMIT_KEYS, SOCKETS, TRASH)
# What an item of these lists means depends on the rank of its source.
_RANKED_KEYS = (*_GLOB_KEYS, "pass", "drop")
_LIST_KEYS = (
    *_RANKED_KEYS,
    *("allowed_hosts", "denied_hosts", "private_hosts", "public_hosts", "allowed_cidrs", "allowed_local_ports"),
    *("published_ports", "upstream_no_proxy", "allowlist"),
    *("deny", "allow"),
)
_ORDERED_KEYS = ("rule", "dns_redirect", "connect_redirect")  # arrays of tables in [network]


class _Inherited(NamedTuple):
    """A profile's item. It is shown as a comment and comes in through ``extends``, so that it keeps its rank."""

    text: str
    profile: str


def render(policy: Policy, context: Context) -> str:
    if policy.oversight:
        return _overseen(policy.oversight, context)
    merged: dict[str, dict[str, Any]] = {"meta": {"version": FORMAT_VERSION}}
    for source in policy.sources:
        for name, section in source.data.items():
            if name not in ("rule", "secret", "sandbox"):
                _join(merged.setdefault(name, {}), section, source, context)
    _settle(merged, policy)
    head = ["# Merged from: " + _value(", ".join(source.name for source in policy.sources))]
    head += [
        f"# Loaded as one file, the exceptions in {key} lift more than they do here." for key in _flattened(policy)
    ]
    routes = merged.get("network", {}).pop("routes", {})
    blocks = [_block(f"[{name}]", section) for name, section in merged.items()]
    blocks += [_block(f"[network.routes.{name}]", route) for name, route in routes.items()]
    blocks += [_block(f"[[network.{key}]]", rule) for key in _ORDERED_KEYS for rule in _rules(policy, key, "network")]
    files = (source.data.get("filesystem", {}) for source in reversed(policy.sources) if source.rank != BUILT_IN)
    blocks += [_block("[[filesystem.redirect]]", rule) for each in files for rule in _listed(each.get("redirect", []))]
    blocks += [_block("[[sandbox]]", each.as_table()) for each in policy.sandboxes]
    secrets = [table for source in policy.sources for table in _listed(source.data.get("secret", []))]
    blocks += [_block("[[secret]]", each) for each in {t.get("name", t.get("env")): t for t in secrets}.values()]
    return "\n\n".join(["\n".join(head), *blocks, *(_block("[[rule]]", rule) for rule in _rules(policy, "rule"))])


def _overseen(oversight: Oversight, context: Context) -> str:
    """The mandate is shown in comments, since no policy may restate it."""
    lines = [_value(line)[1:-1] for line in oversight.lines]
    if oversight.ceiling:
        stated = (source for source in oversight.ceiling.sources if source.rank != BUILT_IN)
        rows = ((key, value) for source in stated for key, value in source.data.items())
        lines += [f"  {key} = {' '.join(_value(_unspelled(value)).split())}" for key, value in rows]
    return "".join(f"# {line}\n" for line in lines) + render(oversight.own, context)


def _unspelled(section: Any) -> Any:
    return section | {"upstream_proxy": REDACTED} if "upstream_proxy" in section else section


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _join(merged: dict[str, Any], section: Mapping[str, Any], source: Source, context: Context) -> None:
    for key, value in section.items():
        if key in _ORDERED_KEYS or key == "redirect":
            continue
        if key == "feeds":
            feeds = [*merged.get(key, ()), *_listed(value)]
            merged[key] = list({feed.get("id", feed.get("name")): feed for feed in feeds}.values())
        elif key == "routes":
            merged[key] = joined_routes(merged.get(key, {}), value, inherited=source.rank == BUILT_IN)
        elif key == "local_lists":
            merged[key] = list(dict.fromkeys([*merged.get(key, ()), *local_lists(Table(source, section), context)]))
        elif key == "upstream_proxy" and (password := spelled_password(value)):
            merged[key] = value.replace(f":{password}@", f":{REDACTED}@")
        elif key in _LIST_KEYS:
            items = [_expanded(text, context) for text in _listed(value)] if key in _GLOB_KEYS else _listed(value)
            if key in _RANKED_KEYS and source.rank == BUILT_IN:
                items = [_Inherited(text, source.name) for text in items]
            merged[key] = list(dict.fromkeys([*merged.get(key, ()), *items]))
        elif isinstance(value, dict):
            merged[key] = merged.get(key, {}) | value
        else:
            merged["block" if key == "block_all" else key] = value


def _settle(merged: dict[str, dict[str, Any]], policy: Policy) -> None:
    """Write down what the order of the sources decided."""
    profiles = [source.name.removeprefix("profile ") for source in policy.sources if source.rank == BUILT_IN]
    merged["meta"] |= {"extends": profiles, "default_action": policy.default_action}
    if policy.files.confined and merged["filesystem"].keys().isdisjoint(GRANT_KEYS):
        merged["filesystem"]["read_globs"] = []
    if "syscalls" in merged:
        lifted = {call for name in merged["syscalls"].get("allow", ()) for call in members(name)}
        denied = policy.denied_syscalls
        merged["syscalls"] = {"deny": sorted(denied - BUILT_IN_DENIALS), "allow": sorted(lifted - denied)}
    if dlp := policy.dlp:
        custom = [pattern._asdict() for pattern in dlp.custom]
        merged["dlp"] = {"mode": dlp.mode, "patterns": list(dlp.patterns), "custom_patterns": custom}
    if values := merged.get("env", {}).get("set"):
        # As written: a value such as "${API_KEY}" must not be printed expanded.
        merged["env"]["set"] = {name: values[name] for name in policy.environment.fixed}


def _flattened(policy: Policy) -> Iterator[str]:
    """The lists in which a file's exception is weaker than another source's pattern, which one file cannot say."""
    for key in LIMIT_KEYS:
        patterns = policy.files.patterns[key]
        strongest = max((pattern.rank for pattern in patterns if not pattern.exception), default=BUILT_IN)
        if any(pattern.exception and BUILT_IN < pattern.rank < strongest for pattern in patterns):
            yield key
    strongest = max((rank for _, rank in policy.environment.dropped), default=BUILT_IN)
    if any(BUILT_IN < rank < strongest for _, rank in policy.environment.passed):
        yield "env.pass"


def _rules(policy: Policy, array: str, section: str = "") -> Iterator[dict[str, Any]]:
    """Two sources may use one id, and one file may not."""
    seen = set()
    for source in reversed(policy.sources):
        table = source.data.get(section, {}) if section else source.data
        for rule in _listed(table.get(array, [])) if source.rank != BUILT_IN else ():
            key = "id" if "id" in rule else "name"
            rule_id = rule[key]
            while rule_id in seen:
                rule_id += f" ({source.name})"
            seen.add(rule_id)
            yield {**rule, key: rule_id}


def _expanded(text: str, context: Context) -> str:
    return "!" * text.startswith("!") + context.expand(text.removeprefix("!"), globs.quote)


def _block(header: str, table: Mapping[str, Any]) -> str:
    return "\n".join([header, *(f"{key} = {_value(value)}" for key, value in table.items())])


def _value(value: object) -> str:
    if isinstance(value, _Inherited):
        return f"# {value.profile}: {_value(value.text)}"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_value(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        items = [_value(item) for item in value]
        short = f"[{', '.join(items)}]"
        if len(short) <= 90 and not any(isinstance(item, _Inherited) for item in value):
            return short
        return "[\n" + "".join(f"  {item},\n" for item in items) + "]"
    # JSON's scalars are TOML's, but for the escapes of characters beyond 16 bits.
    text = json.dumps(value, ensure_ascii=False, default=str)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


toml_value = _value
