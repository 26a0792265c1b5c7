"""Put a whole plan together."""

from enforcer.core.plan import network
from enforcer.core.plan.baseline import baseline_strengths
from enforcer.core.plan.files import strengths
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.plan.files.view import View
from enforcer.core.plan.host import (
    ABI_UNIX_SOCKETS,
    BPF_CGROUP,
    BPF_LSM,
    LANDLOCK,
    NFTABLES,
    SECCOMP_NOTIFY,
    USERNS,
    Host,
)
from enforcer.core.plan.interception import Interception, plan_brokering
from enforcer.core.plan.limits import limit_entries
from enforcer.core.plan.scan import Scan
from enforcer.core.plan.strength import ADVISORY, ASKS, KERNEL, OFF, RuleStrength
from enforcer.core.policy.files.rules import HIDE
from enforcer.core.policy.model import Policy
from enforcer.core.policy.verdict import ALLOW, ASK, DEFAULT_RULE, MANDATE
from enforcer.core.startup.light import NamedTuple

_LISTED = 3  # rules named in one message
_UNCHECKED_KEYS = {"exe_sha256", "cwd_glob", "parent_exe", "parent_argv", "ancestor_exe", "only_existing_programs"}
_UNCHECKED_KEYS |= {"git_does"}  # it reads the repository


class Plan(NamedTuple):
    policy: Policy
    host: Host
    layers: tuple[str, ...]  # those in use
    scan: Scan
    view: View
    mounted: View  # what is really mounted: less than ``view`` where the LSM does the rest
    interception: Interception
    rules: PathRules
    egress: network.Egress
    entries: tuple[RuleStrength, ...]
    notices: tuple[str, ...]
    refusals: tuple[str, ...]  # why this host will not run the policy


def build_plan(policy: Policy, host: Host, scan: Scan, hostname: str) -> Plan:
    if policy.files.redirects and host.has(BPF_LSM):
        host = host.without(BPF_LSM, "file redirects need the broker to see every open")
    egress = network.plan_egress(policy.network, host, scan)
    texts = {**scan.copies, **network.name_files(egress, hostname)}
    view = mounted = View(policy.files, scan, texts, mounted=host.has(USERNS))
    interception = plan_brokering(policy, host, scan)
    if interception.in_kernel and interception.attributes:
        from enforcer.core.plan.files.lsm import bare_view

        mounted = bare_view(policy.files, scan, texts)
    entries = [
        *_exec_entries(policy, host),
        *strengths.file_entries(policy.files, host, interception),
        *strengths.saving_entries(policy.files, scan, interception),
        strengths.own_files_entry(host, interception),
        *network.network_entries(policy.network, egress, host),
        *network.dlp_entries(policy),
        *limit_entries(policy.limits, host),
        *_standing(policy, host, interception, egress),
    ]
    if policy.governance and policy.governance.mandate_policy:
        from enforcer.features.governance.mandate.plan import mandate_entries

        entries += mandate_entries(policy.governance.mandate_policy, entries)
    if policy.secrets:
        from enforcer.features.secrets.plan import secret_entries

        entries += secret_entries(policy, host, strengths.own_files_entry(host, interception))
    if policy.files.trash or policy.auto_checkpoints:
        from enforcer.features.recovery.plan import recovery_entries

        entries += recovery_entries(policy, host, interception)
    notices = [
        *(policy.governance.notices if policy.governance else ()),
        *scan.notices,
        *strengths.file_notices(policy.files, view, scan, interception),
        *network.network_notices(policy.network, egress),
        *network.dlp_notices(policy),
        *_notices(policy, host, entries),
    ]
    refusals = [*network.network_problems(policy.network, egress), *_refusals(policy, host, entries)]
    if restriction := view.limit(HIDE, scan.cwd or scan.workspace):
        hint = "; make an exception for it with --unhide" * (not restriction.rule_id.startswith(MANDATE))
        refusals.append(f"the working directory is hidden, by {restriction.rule_id}{hint}")
    used = {
        BPF_LSM: interception.in_kernel,
        BPF_CGROUP: host.has(BPF_CGROUP) and egress.transparent,
        LANDLOCK: host.has(LANDLOCK) and not interception.in_kernel,
        USERNS: host.has(USERNS),
        NFTABLES: egress.transparent,
        SECCOMP_NOTIFY: bool(interception.traps()),
    }
    layers = tuple(name for name, in_use in used.items() if in_use)
    # The LSM holds every pattern at every moment, as the broker does when it sees every open.
    rules = PathRules(policy.files, view, scan, interception._replace(everything=interception.exact))
    if policy.files.redirects or any(
        condition.key == "git_does" for rule in policy.rules for condition in rule.conditions
    ):
        from enforcer.features.redirects import plan as redirects_plan

        entries += (redirects := redirects_plan.redirect_entries(policy.files, interception))
        notices += [*_notices(policy, host, redirects), *redirects_plan.shadowed_guardrails(policy)]
        refusals += [*_refusals(policy, host, redirects), *redirects_plan.redirect_refusals(policy.files, rules)]
    told = (tuple(entries), tuple(dict.fromkeys(notices)), tuple(dict.fromkeys(refusals)))
    return Plan(policy, host, layers, scan, view, mounted, interception, rules, egress, *told)


def _standing(policy: Policy, host: Host, interception: Interception, egress: network.Egress) -> list[RuleStrength]:
    if not interception.in_kernel:
        return baseline_strengths(policy, host, interception, egress.isolated)
    # The LSM closes all that the newest Landlock does, and logs it.
    entries = baseline_strengths(policy, host._replace(landlock_abi=ABI_UNIX_SOCKETS), interception, egress.isolated)
    return [
        entry._replace(layer=BPF_LSM, silent="signals" in entry.rule) if entry.layer == LANDLOCK else entry
        for entry in entries
    ]


def _refusals(policy: Policy, host: Host, entries: list[RuleStrength]) -> list[str]:
    refusals = []
    if not host.has(USERNS) and not host.has(LANDLOCK):  # nothing would keep it from the user's other processes
        refusals.append(f"the sandbox {host.lack(USERNS)}, or else {host.lack(LANDLOCK)}; see `enforcer doctor`")
    elif policy.files.require_enforced:
        refusals += [f"cannot enforce {problem}" for problem in _grouped(entries, OFF)]
    if policy.require_race_free:
        refusals += [f"require_race_free is set, and advisory here is {each}" for each in _grouped(entries, ADVISORY)]
    return refusals


def _notices(policy: Policy, host: Host, entries: list[RuleStrength]) -> list[str]:
    notices = [f"NOT ENFORCED: {problem}" for problem in _grouped(entries, OFF) if not policy.files.require_enforced]
    if not host.has(SECCOMP_NOTIFY) and not host.has(BPF_LSM):
        notices.append(f"programs are not logged: that {host.lack(SECCOMP_NOTIFY)}")
    if policy.on_error == ALLOW:
        notices.append('on_policy_error = "allow" has no effect: an exec that cannot be judged is denied')
    return notices


def _exec_entries(policy: Policy, host: Host) -> list[RuleStrength]:
    if not policy.restricts_exec:
        return []
    keys = {rule.id: {condition.key for condition in rule.conditions} for rule in policy.rules}
    keys |= {DEFAULT_RULE: set()} if policy.default_action != ALLOW else {}
    keys |= {"meta.only_existing_programs": {"only_existing_programs"}} if policy.only_existing_programs else {}
    actions = {DEFAULT_RULE: policy.default_action} | {rule.id: rule.action for rule in policy.rules}
    entries = {rule: RuleStrength(f"rule:{rule}", *_exec_strength(used, host)) for rule, used in keys.items()}
    return [
        each._replace(note=f"{ASKS}; {each.note}") if actions.get(rule) == ASK else each
        for rule, each in entries.items()
    ]


def _exec_strength(keys: set[str], host: Host) -> tuple[str, str, str]:
    caveat = "judges the file executed, not the code it loads"
    if not host.has(SECCOMP_NOTIFY):
        return SECCOMP_NOTIFY, OFF, host.lack(SECCOMP_NOTIFY)
    if not host.has(BPF_LSM):
        return SECCOMP_NOTIFY, ADVISORY, f"{caveat}; a racing thread can swap it"
    if racy := sorted(keys & _UNCHECKED_KEYS):
        return BPF_LSM, ADVISORY, f"the kernel checks the file and argv, but not {', '.join(racy)}"
    return BPF_LSM, KERNEL, caveat


def _grouped(entries: list[RuleStrength], strength: str) -> list[str]:
    """One line for each cause."""
    by_note: dict[str, list[str]] = {}
    for entry in entries:
        if entry.strength == strength:
            by_note.setdefault(entry.note, []).append(entry.rule)
    return [
        ", ".join(rules[:_LISTED]) + f" and {len(rules) - _LISTED} more" * (len(rules) > _LISTED) + f": {note}"
        for note, rules in by_note.items()
    ]
