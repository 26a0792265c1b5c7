"""Put a whole plan together."""

from typing import NamedTuple

from enforcer.plan import files, network
from enforcer.plan.brokering import Brokering, plan_brokering
from enforcer.plan.host import LANDLOCK, NFTABLES, SECCOMP_NOTIFY, USERNS, Host
from enforcer.plan.path_rules import PathRules
from enforcer.plan.standing import standing_entries
from enforcer.plan.strength import ADVISORY, OFF, Entry
from enforcer.plan.survey import Survey
from enforcer.plan.view import View
from enforcer.policy.files import HIDE
from enforcer.policy.model import Policy
from enforcer.policy.verdict import ALLOW, DEFAULT_RULE

_LISTED = 3  # rules named in one message


class Plan(NamedTuple):
    policy: Policy
    host: Host
    layers: tuple[str, ...]  # those in use
    survey: Survey
    view: View
    brokering: Brokering
    rules: PathRules
    egress: network.Egress
    entries: tuple[Entry, ...]
    notices: tuple[str, ...]
    refusals: tuple[str, ...]  # why this host will not run the policy


def build_plan(policy: Policy, host: Host, survey: Survey, hostname: str) -> Plan:
    egress = network.plan_egress(policy.network, host, survey)
    view = View(
        policy.files, survey, {**survey.copies, **network.name_files(egress, hostname)}, mounted=host.has(USERNS)
    )
    brokering = plan_brokering(policy, host, survey)
    entries = [
        *_exec_entries(policy, host),
        *files.file_entries(policy.files, host, brokering),
        files.own_files_entry(host, brokering),
        *network.network_entries(policy.network, egress, host),
        *standing_entries(policy, host, brokering, egress.isolated),
    ]
    notices = [
        *survey.notices,
        *files.file_notices(policy.files, view, brokering),
        *network.network_notices(policy.network, egress),
    ]
    refusals = network.network_problems(policy.network, egress)
    if cover := view.limit(HIDE, survey.cwd or survey.workspace):
        refusals.append(f"the working directory is hidden, by {cover.rule_id}; make an exception for it with --unhide")
    if not host.has(USERNS) and not host.has(LANDLOCK):  # nothing would keep it from the user's other processes
        refusals.append(f"the sandbox {host.lack(USERNS)}, or else {host.lack(LANDLOCK)}; see `enforcer doctor`")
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
        LANDLOCK: host.has(LANDLOCK),
        USERNS: host.has(USERNS),
        NFTABLES: egress.steered,
        SECCOMP_NOTIFY: host.has(SECCOMP_NOTIFY),
    }
    layers = tuple(name for name, in_use in used.items() if in_use)
    rules = PathRules(policy.files, view, survey, brokering)
    told = (tuple(entries), tuple(dict.fromkeys(notices)), tuple(refusals))
    return Plan(policy, host, layers, survey, view, brokering, rules, egress, *told)


def _exec_entries(policy: Policy, host: Host) -> list[Entry]:
    if not policy.restricts_exec:
        return []
    strength, note = ADVISORY, "judges the file executed, not the code it loads; a racing thread can swap it"
    if not host.has(SECCOMP_NOTIFY):
        strength, note = OFF, host.lack(SECCOMP_NOTIFY)
    rules = [rule.id for rule in policy.rules] + [DEFAULT_RULE] * (policy.default_action != ALLOW)
    return [Entry(f"rule:{rule}", SECCOMP_NOTIFY, strength, note) for rule in rules]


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
