"""Put a whole plan together."""

from typing import NamedTuple

from enforcer.plan import files, network
from enforcer.plan.host import ABI_SCOPES, ABI_UNIX_SOCKETS, LANDLOCK, NFTABLES, SECCOMP_NOTIFY, USERNS, Host
from enforcer.plan.strength import ADVISORY, KERNEL, OFF, Entry
from enforcer.plan.survey import Survey
from enforcer.plan.view import View
from enforcer.policy.files import SOCKETS
from enforcer.policy.model import Policy
from enforcer.policy.verdict import ALLOW, DEFAULT_RULE

_LISTED = 3  # rules named in one message


class Plan(NamedTuple):
    policy: Policy
    host: Host
    layers: tuple[str, ...]  # those in use
    view: View
    egress: network.Egress
    entries: tuple[Entry, ...]
    notices: tuple[str, ...]
    refusals: tuple[str, ...]  # why this host will not run the policy


def build_plan(policy: Policy, host: Host, survey: Survey, hostname: str) -> Plan:
    egress = network.plan_egress(policy.network, host)
    view = View(policy.files, survey, network.name_files(egress, hostname))
    entries = [
        *_exec_entries(policy, host),
        *files.file_entries(policy.files, host),
        *network.network_entries(policy.network, egress, host),
        *_standing_entries(policy, host, egress),
    ]
    notices = [
        *survey.notices,
        *files.file_notices(policy.files, view),
        *network.network_notices(policy.network, egress),
    ]
    refusals = network.network_problems(policy.network, egress)
    if not host.has(USERNS):
        refusals.append(f"the sandbox {host.lack(USERNS)}; `enforcer doctor` says how to get it")
    elif policy.files.require_enforced:
        refusals += [f"cannot enforce {problem}" for problem in _grouped(entries, OFF)]
    else:
        notices += [f"NOT ENFORCED: {problem}" for problem in _grouped(entries, OFF)]
    if policy.require_race_free:
        refusals += [f"require_race_free is set, and advisory here is {each}" for each in _grouped(entries, ADVISORY)]
    if not host.has(SECCOMP_NOTIFY):
        notices.append(f"programs are not logged: that {host.lack(SECCOMP_NOTIFY)}")
    if policy.on_error == ALLOW:
        notices.append('on_policy_error = "allow" has no effect: an exec that cannot be judged is denied')
    used = {
        LANDLOCK: host.has(LANDLOCK) and (view.confined or host.landlock_abi >= ABI_SCOPES),
        USERNS: host.has(USERNS),
        NFTABLES: egress.steered,
        SECCOMP_NOTIFY: host.has(SECCOMP_NOTIFY),
    }
    layers = tuple(name for name, in_use in used.items() if in_use)
    return Plan(policy, host, layers, view, egress, tuple(entries), tuple(dict.fromkeys(notices)), tuple(refusals))


def _exec_entries(policy: Policy, host: Host) -> list[Entry]:
    if not policy.restricts_exec:
        return []
    strength, note = ADVISORY, "judges the file executed, not the code it loads; a racing thread can swap it"
    if not host.has(SECCOMP_NOTIFY):
        strength, note = OFF, host.lack(SECCOMP_NOTIFY)
    rules = [rule.id for rule in policy.rules] + [DEFAULT_RULE] * (policy.default_action != ALLOW)
    return [Entry(f"rule:{rule}", SECCOMP_NOTIFY, strength, note) for rule in rules]


def _standing_entries(policy: Policy, host: Host, egress: network.Egress) -> list[Entry]:
    """What holds whatever the policy says."""
    abi = host.landlock_abi
    isolation = KERNEL if host.has(USERNS) else OFF
    if abi >= ABI_UNIX_SOCKETS:
        sockets = Entry("host sockets", LANDLOCK, KERNEL, "closed unless listed", silent=True)
    else:
        note = f"those listening at the start are masked; later ones need Landlock ABI {ABI_UNIX_SOCKETS}"
        sockets = Entry("host sockets", USERNS, ADVISORY if host.has(USERNS) else OFF, note, silent=True)
    if abi >= ABI_SCOPES:
        abstract = Entry("host abstract sockets", LANDLOCK, KERNEL, silent=True)
        signals = Entry("signals to the host", LANDLOCK, KERNEL, silent=True)
    else:
        note = f"needs Landlock ABI {ABI_SCOPES}, or a [network] block with kernel_pin"
        abstract = Entry("host abstract sockets", USERNS, *((isolation, "") if egress.isolated else (OFF, note)))
        gated = (isolation, "") if host.has(SECCOMP_NOTIFY) else (OFF, host.lack(SECCOMP_NOTIFY))
        signals = Entry("signals to the host", USERNS, *gated)
    return [
        sockets,
        *(sockets._replace(rule=files.rule_id(SOCKETS, each), note="") for each in policy.files.patterns[SOCKETS]),
        abstract,
        signals,
        Entry("the enforcer's own files", USERNS, isolation, files.AT_START, silent=True),
        Entry("syscalls", "seccomp", KERNEL, f"{len(policy.denied_syscalls)} calls and uses denied", silent=True),
    ]


def _grouped(entries: list[Entry], strength: str) -> list[str]:
    """One line for each cause."""
    by_note: dict[str, list[str]] = {}
    for entry in entries:
        if entry.strength == strength:
            by_note.setdefault(entry.note, []).append(entry.rule)
    return [
        ", ".join(rules[:_LISTED]) + f" and {len(rules) - _LISTED} more" * (len(rules) > _LISTED) + f": {note}"
        for note, rules in by_note.items()
    ]
