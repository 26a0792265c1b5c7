"""``run --checkpoint``."""

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base.errors import EnforcerError
from enforcer.core.plan.build import Plan
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.supervisor.hooks import RunHook
from enforcer.core.supervisor.run import Run
from enforcer.features.recovery.checkpoints.exec_hook import SKIPPED, event_fields, log_event, reason_for
from enforcer.features.recovery.checkpoints.store import START, Checkpoints


class StartCheckpoint(RunHook):
    """It is taken at once, while Ctrl-C still works, and announced once the log has its first event."""

    def __init__(self, session: Run, run_context: RunContext, argv: list[str]) -> None:
        store = Checkpoints(run_context.places.state, run_context.context.workspace)
        try:
            self._taken = store.create(
                run_context.account, START, reason_for(session.redactor, argv), session.entry.session
            )
        except EnforcerError as error:
            session.entry.close(error.status)
            raise

    def before(self, plan: Plan, log: AuditLog) -> None:
        skipped = log_event(log, event_fields(self._taken), self._taken.reason)
        log.notify([*map(SKIPPED.format, skipped), f"checkpoint {self._taken.id} taken; `enforcer undo` returns to it"])
