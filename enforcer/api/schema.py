"""The policy format as a JSON Schema, for editors. A test holds its keys, types and choices to the loader's."""

from typing import Any

from enforcer.core.policy.exec.keys import KEYS
from enforcer.core.policy.files.rules import GRANT_KEYS, MODES, RESTRICTION_KEYS
from enforcer.core.policy.model import FORMAT_VERSION
from enforcer.features.gateway.section.providers import PROVIDERS

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
NUMBER: Schema = {"type": "integer", "minimum": 0}
PORT: Schema = {"type": "integer", "minimum": 1, "maximum": 65535}
QUANTITY: Schema = {"type": ["string", "number"]}
TEXT_OR_FALSE: Schema = {"anyOf": [TEXT, {"const": False}]}


def many(item: Schema) -> Schema:
    """A lone value may stand for a list."""
    return {"anyOf": [{"type": "array", "items": item}, item]}


def one_of(words: str) -> Schema:
    return {"enum": words.split()}


def each(keys: str, schema: Schema) -> Schema:
    return dict.fromkeys(keys.split(), schema)


def table(description: str, *groups: Schema, **keys: Schema) -> Schema:
    properties = {key: schema for group in (*groups, keys) for key, schema in group.items()}
    return {"description": description, "type": "object", "properties": properties, "additionalProperties": False}


def named(item: Schema) -> Schema:
    return {"type": "object", "additionalProperties": item}


TEXTS = many(TEXT)
_LABELS = each("id name reason message", TEXT)
_DECIDING = "allow deny block"
_ASKING = f"{_DECIDING} ask approve"

_META = table(
    "What the policy builds on, and its defaults",
    each("require_race_free only_existing_programs approval_totp", FLAG),
    version={"type": "integer", "const": FORMAT_VERSION},
    extends=TEXTS,
    default_action=one_of(_ASKING),
    on_policy_error=one_of(_DECIDING),
    on_supervisor_timeout_ms=NUMBER,
    approval_timeout=QUANTITY,
)
_RULE = table(
    "Which programs may start. The first rule whose keys all hold decides",
    _LABELS,
    {name + end: many(NUMBER) if key.kind is int else TEXTS for name, key in KEYS.items() for end in ("", "_not")},
    action=one_of(f"{_ASKING} redirect"),
    redirect_to=table("The program to run instead", command=TEXT, args=TEXTS),
)
_FILESYSTEM = table(
    "Which files may be touched. A denial beats every grant",
    dict.fromkeys((*GRANT_KEYS, *RESTRICTION_KEYS, "unix_sockets", "trash_globs"), TEXTS),
    each("private_tmp no_bootstrap_reads require_enforced hide_metadata", FLAG),
    mode=one_of(" ".join(MODES)),
    trash_quota=QUANTITY,
    redirect=many(table("Send writes to another folder", _LABELS, globs=TEXTS, to=TEXT)),
)
_ROUTE = table(
    "An API that the gateway reaches for the sandbox, adding the key",
    each("upstream credential_key credential_env env_var inject_template credential_format fake_format", TEXT),
    each("inject_header inject_param query_param_name base_url_suffix", TEXT),
    each("optional allow_encoded_slashes allow_direct intercept", FLAG),
    provider=one_of(" ".join(PROVIDERS)),
    secret=TEXT_OR_FALSE,
    fake_keys_in_body=one_of("block audit"),
    inject_mode=one_of("header basic_auth query_param"),
    base_url_env=TEXTS,
    timeout_seconds=NUMBER,
    endpoint_rules=many(table("The first match decides", _LABELS, each("method path", TEXT), action=one_of(_DECIDING))),
    rate_limits=table("Budgets", each("requests_per_minute request_burst tokens_per_minute token_burst", NUMBER)),
)
_REDIRECT = {
    **_LABELS,
    "match": TEXT,
    "visibility": one_of("silent audit_only warn"),
    "on_failure": one_of("fail_closed fail_open retry_original"),
}
_TLS = table("The server name to present", mode=one_of("passthrough rewrite_sni"), sni=TEXT)
_NETWORK_RULE = table(
    "The first match decides", _LABELS, each("program hosts cidrs", TEXTS), ports=many(PORT), action=one_of(_ASKING)
)
_NETWORK = table(
    "Where the sandbox may connect. Without this table it has the host's network",
    each("allowed_hosts denied_hosts private_hosts public_hosts allowed_cidrs upstream_no_proxy", TEXTS),
    each("allowed_local_ports published_ports", many(PORT)),
    each("block block_all kernel_pin", FLAG),
    each("proxy_port max_connections handshake_seconds dns_queries_per_second", NUMBER),
    default_action=one_of("deny block ask approve"),
    upstream_proxy=TEXT_OR_FALSE,
    routes=named(_ROUTE),
    rule=many(_NETWORK_RULE),
    dns_redirect=many(table("Answer a name with another address", _REDIRECT, resolve_to=TEXT)),
    connect_redirect=many(table("Dial another host", _REDIRECT, redirect_to=TEXT, tls=_TLS)),
)
_FEEDS = table(
    "Lists of hostile names",
    each("enabled required", FLAG),
    each("local_lists allowlist", TEXTS),
    action=one_of("deny block audit"),
    sync_interval=TEXT,
    feeds=many(table("A list to download", each("id name url", TEXT), format=one_of("hostfile domain-list"))),
)
_SECRET = table(
    "A secret, and the program that may have it",
    each("name secret credential_key program env sha256 endpoint_env", TEXT),
    deliver=one_of("env once child"),
    children=many({"anyOf": [table("A program that may fetch it", each("path sha256", TEXT)), TEXT]}),
)
_DLP = table(
    "What to take out of requests to models",
    mode=one_of("redact block audit"),
    patterns=TEXTS,
    custom_patterns=many(table("A pattern of your own", each("name regex display", TEXT))),
)
_SANDBOX = table(
    "For `enforcer hook`: the sandbox of the commands that match",
    _LABELS,
    each("command_regex profiles", TEXTS),
    policy=TEXT,
    action=one_of(_ASKING),
)
_PACKAGE_ACTION = one_of(f"{_ASKING} warn")
_PACKAGE_RULE = table(
    "The first match decides each finding",
    each("id reason", TEXT),
    each("packages name_patterns ecosystem finding_type severity reasons", TEXTS),
    license_spdx=table("SPDX identifiers", each("allow deny", TEXTS)),
    younger_than=QUANTITY,
    action=_PACKAGE_ACTION,
)
_PACKAGE_PROVIDER = table(
    "A source of findings",
    each("base_url api_key_env org", TEXT),
    type=one_of("osv depsdev local socket snyk exec"),
    enabled=FLAG,
    timeout=QUANTITY,
    on_failure=_PACKAGE_ACTION,
    command=TEXTS,
    min_scorecard={"type": "number", "minimum": 0, "maximum": 10},
)
_REGISTRY = table(
    "A registry, by its URL",
    each("scopes downloads", TEXTS),
    ecosystem=one_of("npm pypi other"),
    trust=one_of("check_full check_local_only trusted"),
)
_PACKAGES = table(
    "Check npm and Python packages as they are downloaded",
    enabled=FLAG,
    scope=one_of("new_packages_only all_installs"),
    cache=table("How long answers are kept", each("vulnerability license provenance reputation malware", QUANTITY)),
    registries=named(_REGISTRY),
    providers=named(_PACKAGE_PROVIDER),
    rule=many(_PACKAGE_RULE),
)
_POLICY = table(
    "A policy for the enforcer sandbox",
    meta=_META,
    rule=many(_RULE),
    filesystem=_FILESYSTEM,
    network=_NETWORK,
    threat_feeds=_FEEDS,
    syscalls=table("System calls or groups, added to or taken off the built-in denials", each("deny allow", TEXTS)),
    env=table("Variables to withhold, pass all the same, or set", each("pass drop", TEXTS), set=named(TEXT)),
    limits=table("Resources", each("memory cpu timeout", QUANTITY), pids=NUMBER),
    checkpoints=table("Save the workspace before commands that destroy work", auto=FLAG),
    dlp=_DLP,
    packages=_PACKAGES,
    audit=table(
        "How large a session's log may grow, and where its events go besides",
        max_size=QUANTITY | {"description": "Past this, the oldest allowed events are dropped", "default": "512M"},
        sinks=TEXTS,
    ),
    secret=many(_SECRET),
    sandbox=many(_SANDBOX),
)
SCHEMA: Schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "enforcer policy", **_POLICY}
