"""``run --checkpoint``."""

from enforcer.audit.writer import AuditLog
from enforcer.errors import EnforcerError
from enforcer.plan.build import Plan
from enforcer.recovery.checkpoints import START, Checkpoints
from enforcer.sandbox.site import Site
from enforcer.supervisor.checkpointer import SKIPPED, event_fields, log_event, reason_for
from enforcer.supervisor.companion import Companion
from enforcer.supervisor.session import Session


class StartCheckpoint(Companion):
    """It is taken at once, while Ctrl-C still works, and announced once the log has its first event."""

    def __init__(self, session: Session, site: Site, argv: list[str]) -> None:
        store = Checkpoints(site.places.state, site.context.workspace)
        try:
            self._taken = store.create(site.account, START, reason_for(session.redactor, argv), session.entry.session)
        except EnforcerError as error:
            session.entry.close(error.status)
            raise

    def before(self, plan: Plan, log: AuditLog) -> None:
        skipped = log_event(log, event_fields(self._taken), self._taken.reason)
        log.tell([*map(SKIPPED.format, skipped), f"checkpoint {self._taken.id} taken; `enforcer undo` returns to it"])
