"""A run's checkpoints: the one of ``run --checkpoint``, and the automatic ones."""

from enforcer.core.audit.writer import AuditLog
from enforcer.core.startup.light import TYPE_CHECKING
from enforcer.core.supervisor.control.run_record import RunRecord
from enforcer.core.supervisor.exec.hooks import ExecHook
from enforcer.core.supervisor.hooks import RunHook
from enforcer.core.supervisor.state import RunState
from enforcer.features.recovery.checkpoints.exec_hook import SKIPPED, Checkpointer, event_fields, log_event, reason_for
from enforcer.features.recovery.checkpoints.section import is_auto

if TYPE_CHECKING:
    from enforcer.features.recovery.checkpoints.store import Checkpoint


class CheckpointHook(RunHook):
    """A hook that takes the checkpoint of ``--checkpoint``, and installs the automatic ones.

    The first is taken while Ctrl-C still works, and announced once the log has its first event.
    """

    _taken: "Checkpoint | None" = None

    def opened(self, record: RunRecord, log: AuditLog) -> None:
        run_context = self.start.run_context
        if run_context.flags.get("checkpoint"):
            from enforcer.features.recovery.checkpoints.store import START, Checkpoints

            store = Checkpoints(run_context.dirs.state, run_context.context.workspace)
            self._taken = store.create(
                run_context.account, START, reason_for(log.redactor, self.start.command.argv), record.session
            )

    def before(self, state: RunState) -> None:
        if taken := self._taken:
            skipped = log_event(state.log, event_fields(taken), taken.reason)
            state.log.notify(
                [*map(SKIPPED.format, skipped), f"checkpoint {taken.id} taken; `enforcer undo` returns to it"]
            )

    def exec_hook(self, state: RunState) -> ExecHook | None:
        return (
            Checkpointer(state.loop, state.run_context, state.root, state.log) if is_auto(state.plan.policy) else None
        )
