"""Report a file denial, whether the broker or BPF LSM made it: to the log, and to the process that was denied."""

from collections.abc import Callable
from functools import cached_property

from enforcer.core.audit.writer import AuditLog
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.policy.verdict import Verdict
from enforcer.core.startup.light import TYPE_CHECKING, NamedTuple
from enforcer.core.supervisor.notices import Notices

if TYPE_CHECKING:
    from enforcer.core.supervisor.links.probes import Probes


class Attempt(NamedTuple):
    """What a process tried. ``access`` is the one that it lacked, or "" if that is not reading or writing."""

    op: str
    access: str
    path: str
    pid: int
    exe: str
    argv: list[str]


class FileDenials:
    """The one way in which a denied file call is made known."""

    def __init__(self, rules: PathRules, log: AuditLog, notices: Notices) -> None:
        self._rules = rules
        self._log = log
        self._notices = notices

    @cached_property
    def _probes(self) -> "Probes":
        from enforcer.core.supervisor.links.probes import Probes

        return Probes(self._rules)

    def report(
        self, denial: Verdict, attempt: Attempt, tell: bool = True, then: Callable[[], object] = lambda: None
    ) -> None:
        """Log a denial, tell its caller unless it was only probing, and call ``then``."""
        op, access, path, pid, exe, argv = attempt
        probe = self._probes.is_probe(denial.rule_id, access, path, argv)
        self._log.file(denial, op, path, pid, exe, argv, probe=probe)
        if probe or not tell:
            then()
            return
        path, reason, remedy = self._log.redactor.argv([path, denial.reason, denial.remedy])
        self._notices.notifier.denied_file(pid, op, path, denial._replace(reason=reason, remedy=remedy), then)
