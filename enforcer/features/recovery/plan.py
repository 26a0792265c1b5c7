"""What a plan, and ``why``, say of automatic checkpoints and of the trash."""

from enforcer.core.plan.files.view import SCRATCH, View
from enforcer.core.plan.host import SECCOMP_NOTIFY, Host
from enforcer.core.plan.interception import Interception
from enforcer.core.plan.scan import rule_id
from enforcer.core.plan.strength import ADVISORY, BROKER, OFF, RuleStrength
from enforcer.core.policy.files.rules import TRASH, Files
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.model import Policy

_UNSERVED = 'needs the broker, which needs a seccomp listener and a mode other than "static"'
_KEPT = "what is removed or replaced is saved first; what is overwritten in place or moved away is not"
_BY_NAME = "before rm, mv and git's destructive commands, known by their names; other programs get none"


class TrashRules:
    def __init__(self, files: Files) -> None:
        self._globs = GlobSet(files.trash)

    def match(self, path: str, view: View) -> str:
        """The rule's id, or nothing. What is in the run's private /tmp has no place to return to."""
        pattern = self._globs.match(path)
        return rule_id(TRASH, pattern) if pattern and view.mount_at(path).kind != SCRATCH else ""


def recovery_entries(policy: Policy, host: Host, interception: Interception) -> list[RuleStrength]:
    strength, note = (BROKER, _KEPT) if interception.trash else (OFF, _UNSERVED)
    entries = [
        RuleStrength(rule_id(TRASH, each), "broker", strength, note)
        for each in policy.files.trash
        if not each.exception
    ]
    if policy.auto_checkpoints:
        strength, note = (ADVISORY, _BY_NAME) if interception.execs else (OFF, host.lack(SECCOMP_NOTIFY))
        entries.append(RuleStrength("checkpoints.auto", SECCOMP_NOTIFY, strength, note))
    return list(dict.fromkeys(entries))
