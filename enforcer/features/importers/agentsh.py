"""agentsh's policies: first-match rules for files, commands, hosts and sockets, each list denying by default."""

import re
from fnmatch import fnmatchcase

from enforcer.core.base.units import parse_duration
from enforcer.core.policy.match import addresses
from enforcer.features.importers import globs
from enforcer.features.importers.agentsh_commands import import_commands
from enforcer.features.importers.agentsh_files import import_files, obstacles, read_entries, verdict_of
from enforcer.features.importers.document import Fields
from enforcer.features.importers.draft import OMITTED, STRICTER, Draft, covering_host

KEYS = ("file_rules", "network_rules", "command_rules", "unix_socket_rules", "resource_limits", "signal_rules")
_BASIC_VARIABLES = ("PATH", "HOME", "LANG", "TERM")


def convert(draft: Draft, top: Fields) -> None:
    """Add an agentsh policy to the draft."""
    top.ignore("name", "description")
    if top.text("version") not in ("", "1"):
        raise top.error("version", "only version 1 of agentsh's format can be imported")
    import_files(draft, top)
    _sockets(draft, top)
    draft.add("network", "allowed_hosts", [])
    for rule in top.tables("network_rules"):
        _network_rule(draft, rule)
    import_commands(draft, top)
    _environment(draft, top.table("env_policy"))
    _limits(draft, top.table("resource_limits"))
    if draft.sections.get("limits", {}).keys() - {"timeout"}:
        draft.note(STRICTER, "resource_limits", "a host that cannot enforce [limits] refuses to run the policy")


def _sockets(draft: Draft, top: Fields) -> None:
    entries = read_entries(draft, top, "unix_socket_rules")
    for entry in (entry for entry in entries if entry.allows):
        if globs.is_literal(entry.glob) and obstacles(entries, entry, "connect") == []:
            draft.add("filesystem", "unix_sockets", [entry.glob])
        else:
            draft.note(STRICTER, entry.rule, f"the host's sockets at {entry.glob} stay closed; list each one")


def _network_rule(draft: Draft, rule: Fields) -> None:
    domains, cidrs, ports = rule.texts("domains"), rule.texts("cidrs"), rule.numbers("ports")
    name, decision = verdict_of(draft, rule)
    try:
        ranges = [addresses.parse_range(text) for text in cidrs]
    except ValueError as error:
        raise rule.error("cidrs", str(error)) from None
    exact = all("*" not in domain and covering_host(domain) == domain for domain in domains) and not (domains and cidrs)
    if decision == "approve" and exact:
        draft.rule("network.rule", name, "ask", hosts=domains, cidrs=cidrs, ports=ports)
    elif decision == "allow":
        if domains and cidrs:
            draft.note(STRICTER, name, "allows nothing: a rule here cannot need both a name and a range")
        elif (hosts := _allowed_domains(draft, name, domains)) or not domains:
            draft.rule("network.rule", name, "allow", hosts=hosts, cidrs=cidrs, ports=ports)
        if any(addresses.is_loopback(span.first) for span in ranges):
            draft.note(STRICTER, name, "the host's loopback stays closed; list ports in allowed_local_ports")
    elif decision:
        hosts = list(dict.fromkeys(map(covering_host, domains)))
        if decision != "deny":
            draft.note(STRICTER, name, f"'{decision}' counts as deny")
        if (domains and cidrs) or hosts != domains:
            draft.note(STRICTER, name, f"denies all of {', '.join(hosts)}")
        hosts = [] if "*" in hosts else hosts
        draft.rule("network.rule", name, "deny", hosts=hosts, cidrs=[] if domains else cidrs, ports=ports)


def _allowed_domains(draft: Draft, name: str, domains: list[str]) -> list[str]:
    hosts = []
    for domain in domains:
        if ":" in domain and addresses.parse_address(domain) is None:
            draft.note(OMITTED, name, f"{domain}, which agentsh never matches")
        elif domain == "**" or domain.startswith("**."):
            hosts.append(domain[1:])
        elif not (domain == "*" or domain.startswith("*.")) or draft.loosens(
            name, domain, "agentsh's * is one label and ours is any number"
        ):
            hosts.append(domain)
    return draft.allowed_hosts(name, hosts)


def _environment(draft: Draft, policy: Fields) -> None:
    """Import ``env_policy``. There a denial beats an allow, and here ``pass`` is an exception to ``drop``."""
    denied = [*policy.texts("deny"), *draft.sections.get("env", {}).get("drop", ())]
    if not (allowed := policy.texts("allow")):
        draft.note(STRICTER, "env_policy", f"with no allow list, only {', '.join(_BASIC_VARIABLES)} are passed")
    draft.set("env", "drop", ["*"])
    for name in allowed or _BASIC_VARIABLES:
        if re.fullmatch(r"[\w*]+", name) and not any(_may_share(name, pattern) for pattern in denied):
            draft.add("env", "pass", [name])
        else:
            draft.note(STRICTER, "env_policy", f"{name} is not passed, as a denial may match it; list exact names")


def _may_share(name: str, pattern: str) -> bool:
    """Whether some variable could match both a name, which may hold ``*``, and a pattern."""
    pattern = re.sub(r"[\[{\\].*", "*", pattern, flags=re.DOTALL)
    if "*" not in name:
        return fnmatchcase(name, pattern)
    ours, theirs = name.split("*"), re.split(r"[*?]", pattern)
    starts = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return starts and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


def _limits(draft: Draft, limits: Fields) -> None:
    for theirs, ours, unit in (("max_memory_mb", "memory", "M"), ("cpu_quota_percent", "cpu", "%")):
        for number in filter(None, limits.numbers(theirs)):
            draft.set("limits", ours, f"{number}{unit}")
    for number in filter(None, limits.numbers("pids_max")):
        draft.set("limits", "pids", number)
    if (text := limits.text("session_timeout")) not in ("", "0"):
        try:
            seconds = parse_duration(text)
        except ValueError:
            raise limits.error("session_timeout", "expected a time such as 1h30m") from None
        if seconds:
            draft.set("limits", "timeout", f"{min(seconds, 20 * 86400):.3f}".rstrip("0").rstrip(".") + "s")
