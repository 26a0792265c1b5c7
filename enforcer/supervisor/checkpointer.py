"""Checkpoints of a run: at its start, and before each exec that may destroy work."""

import os
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from enforcer.audit.writer import AuditLog
from enforcer.linux.seccomp import Notification
from enforcer.policy.checkpoints import AUTO_RULE, destructive
from enforcer.policy.verdict import DENY, Verdict
from enforcer.sandbox.site import Site
from enforcer.supervisor.clerk import Clerk, Report, Work
from enforcer.supervisor.lookup import Found, Lookup, exec_target
from enforcer.supervisor.loop import Loop, Task
from enforcer.text import shorten

if TYPE_CHECKING:
    from enforcer.recovery.checkpoints import Checkpoint

_MAX_ARGUMENTS = 60_000  # bytes that fit in one message
_MAX_NAMED = 10  # skipped files in one event
_SKIPPED = "not in the checkpoint: {}"
_CHANGED = Verdict(DENY, "<changed>", "its file, arguments or directory changed while its checkpoint was taken")


def event_fields(checkpoint: "Checkpoint") -> dict[str, Any]:
    return {
        "id": checkpoint.id,
        "kind": checkpoint.kind,
        "partial": checkpoint.partial,
        "files": checkpoint.files,
        "skipped": [f"{shorten(path, 300)} ({reason})" for path, reason in checkpoint.skipped[:_MAX_NAMED]],
    }


def checkpoint_at_start(site: Site, log: AuditLog, argv: list[str]) -> Callable[[], None]:
    """Returns what announces it, as the log must open with the run's own event."""
    from enforcer.recovery.checkpoints import START, Checkpoints

    store = Checkpoints(site.places.state, site.context.workspace)
    taken = store.create(site.account, START, _reason(log, argv), log.session)

    def announce() -> None:
        skipped = _log_event(log, event_fields(taken), taken.reason)
        log.tell([*map(_SKIPPED.format, skipped), f"checkpoint {taken.id} taken; `enforcer undo` returns to it"])

    return announce


def _reason(log: AuditLog, argv: list[str]) -> str:
    return shorten(f"before {shlex.join(log.redactor.argv(argv[:20]))}")


def _log_event(log: AuditLog, fields: dict[str, Any], reason: str) -> list[str]:
    """Returns what the checkpoint skipped."""
    skipped = log.redactor.argv(fields["skipped"])
    log.event("checkpoint", fields | {"skipped": skipped, "cause": reason})
    return skipped


class Checkpointer:
    def __init__(self, loop: Loop, site: Site, root: int, log: AuditLog) -> None:
        self._site = site
        self._root = root
        self._log = log
        self._clerk = Clerk(loop, self._prepare, keep=[root])
        self._told: set[str] = set()

    def hold(
        self, call: Notification, name: str, lookup: Lookup, found: Found, argv: list[str], verdict: Verdict
    ) -> Task[Verdict]:
        """``verdict`` has allowed the exec, and stands if its checkpoint can be taken."""
        operands = destructive((found.asked, *found.aliases, found.resolved), argv)
        if operands is None:
            return verdict
        if sum(len(os.fsencode(word)) * 2 + 5 for word in (lookup.cwd, *operands)) > _MAX_ARGUMENTS:
            operands = []
        reason = _reason(self._log, argv)
        waiting, finished = os.pipe()
        reports: list[Report] = []

        def then(report: Report) -> None:
            reports.append(report)
            os.close(finished)
            self._record(report, reason)

        try:
            self._clerk.submit((reason, lookup.cwd, operands), then)
            yield waiting
        finally:
            os.close(waiting)
        if reports[0].code:
            remedy = "make room with `enforcer checkpoint purge`, or set auto = false under [checkpoints]"
            return Verdict(DENY, AUTO_RULE, f"no checkpoint could be taken first: {reports[0].problem}", remedy)
        return verdict if _is_unchanged(call, name, lookup, found, argv) else _CHANGED

    def _record(self, report: Report, reason: str) -> None:
        if fields := report.value:
            skipped = _log_event(self._log, fields, reason)
            news = [each for each in skipped if each not in self._told and len(self._told) < _MAX_NAMED]
            self._told.update(news)
            self._log.tell(map(_SKIPPED.format, news))

    def _prepare(self) -> Work:
        from enforcer.recovery.bursts import Bursts
        from enforcer.recovery.checkpoints import Checkpoints

        site = self._site
        store = Checkpoints(site.places.state, site.context.workspace)
        bursts = Bursts(store, site.account, self._log.session, self._root)
        return lambda job, fds: (taken := bursts.before(*job)) and event_fields(taken)


def _is_unchanged(call: Notification, name: str, lookup: Lookup, found: Found, argv: list[str]) -> bool:
    """The wait must not become a window in which to swap what was judged, or approved."""
    path, address, memory = exec_target(call, name)
    now = Lookup(lookup.root, call.pid, cwd := os.readlink(f"/proc/{call.pid}/cwd")).find(path)
    same_file = (now.identity, now.status.st_ctime_ns) == (found.identity, found.status.st_ctime_ns)
    return same_file and cwd == lookup.cwd and memory.argv(address) == argv
