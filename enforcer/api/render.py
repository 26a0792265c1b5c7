"""The merged policy as TOML that loads back with the same meaning."""

from collections.abc import Iterator, Mapping
from typing import Any

from enforcer.api.toml_writer import Remark, toml_table, toml_value
from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import GRANT_KEYS, RESTRICTION_KEYS, SOCKETS, TRASH
from enforcer.core.policy.load.table import BUILT_IN, Source, Table
from enforcer.core.policy.match import globs
from enforcer.core.policy.model import FORMAT_VERSION, Policy
from enforcer.core.policy.network.upstream_proxy import spelled_password
from enforcer.core.policy.redaction import REDACTED
from enforcer.core.policy.syscalls import BUILT_IN_DENIALS, members
from enforcer.features.gateway.section.routes import joined_routes
from enforcer.features.governance.status import GovernanceStatus
from enforcer.features.threat_feeds.section import local_lists

_GLOB_KEYS = (*GRANT_KEYS, *RESTRICTION_KEYS, SOCKETS, TRASH)
# What an item of these lists means depends on the rank of its source.
_RANKED_KEYS = (*_GLOB_KEYS, "pass", "drop")
_LIST_KEYS = (
    *_RANKED_KEYS,
    *("allowed_hosts", "denied_hosts", "private_hosts", "public_hosts", "allowed_cidrs", "allowed_local_ports"),
    *("published_ports", "upstream_no_proxy", "allowlist"),
    *("deny", "allow", "sinks"),
)
_ORDERED_KEYS = ("rule", "dns_redirect", "connect_redirect")  # arrays of tables in [network]


def render(policy: Policy, context: Context) -> str:
    if policy.governance:
        return _overseen(policy.governance, context)
    merged: dict[str, dict[str, Any]] = {"meta": {"version": FORMAT_VERSION}}
    for source in policy.sources:
        for name, section in source.data.items():
            if name not in ("rule", "secret", "sandbox"):
                _join(merged.setdefault(name, {}), section, source, context)
    _settle(merged, policy)
    head = ["# Merged from: " + toml_value(", ".join(source.name for source in policy.sources))]
    head += [
        f"# Loaded as one file, the exceptions in {key} lift more than they do here." for key in _flattened(policy)
    ]
    routes = merged.get("network", {}).pop("routes", {})
    blocks = [toml_table(f"[{name}]", section) for name, section in merged.items()]
    blocks += [toml_table(f"[network.routes.{name}]", route) for name, route in routes.items()]
    blocks += [
        toml_table(f"[[network.{key}]]", rule) for key in _ORDERED_KEYS for rule in _rules(policy, key, "network")
    ]
    files = (source.data.get("filesystem", {}) for source in reversed(policy.sources) if source.rank != BUILT_IN)
    blocks += [
        toml_table("[[filesystem.redirect]]", rule) for file in files for rule in _listed(file.get("redirect", []))
    ]
    blocks += [toml_table("[[sandbox]]", sandbox.as_table()) for sandbox in policy.sandboxes]
    secrets = [table for source in policy.sources for table in _listed(source.data.get("secret", []))]
    blocks += [toml_table("[[secret]]", each) for each in {t.get("name", t.get("env")): t for t in secrets}.values()]
    return "\n\n".join(["\n".join(head), *blocks, *(toml_table("[[rule]]", rule) for rule in _rules(policy, "rule"))])


def _overseen(governance: GovernanceStatus, context: Context) -> str:
    """The mandate is shown in comments, since no policy may restate it."""
    lines = [toml_value(line)[1:-1] for line in governance.lines]
    if governance.mandate_policy:
        stated = (source for source in governance.mandate_policy.sources if source.rank != BUILT_IN)
        rows = ((key, value) for source in stated for key, value in source.data.items())
        lines += [f"  {key} = {' '.join(toml_value(_unspelled(value)).split())}" for key, value in rows]
    return "".join(f"# {line}\n" for line in lines) + render(governance.own, context)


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
                # A profile's item comes in through `extends`, so that it keeps its rank.
                items = [Remark(text, source.name) for text in items]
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
    if "packages" in merged:
        from enforcer.features.packages.section.section import printed

        merged["packages"] = printed(policy.sources)
    if dlp := policy.dlp:
        custom = [pattern._asdict() for pattern in dlp.custom]
        merged["dlp"] = {"mode": dlp.mode, "patterns": list(dlp.patterns), "custom_patterns": custom}
    if values := merged.get("env", {}).get("set"):
        # As written: a value such as "${API_KEY}" must not be printed expanded.
        merged["env"]["set"] = {name: values[name] for name in policy.environment.fixed}


def _flattened(policy: Policy) -> Iterator[str]:
    """The lists in which a file's exception is weaker than another source's pattern, which one file cannot say."""
    for key in RESTRICTION_KEYS:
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
