"""Work that surrounds a run, from outside it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base.errors import EnforcerError
from enforcer.core.plan.build import Plan
from enforcer.core.sandbox.spawn import Child
from enforcer.core.supervisor.loop import Loop


class RunHandle(NamedTuple):
    loop: Loop
    init: Child
    created_files: int  # the broker's record of what the run has made, or -1


class RunHook:
    def before(self, plan: Plan, log: AuditLog) -> None:
        """The sandbox is built, and no time limit runs yet. An error stops the run."""

    def during(self, stage: RunHandle) -> None:
        """The command is about to start."""

    def after(self, status: int) -> None:
        """Nothing of the sandbox is left, and the exit is not logged yet. An error sets the run's status."""


def with_hooks(run: Callable[[], int], run_hooks: Sequence[RunHook], stage: RunHandle) -> int:
    """However the run ends, each has its turn, the last one first."""
    if not run_hooks:
        return run()
    try:
        run_hooks[0].during(stage)
    except BaseException:
        stage.init.end()
        raise
    status = EnforcerError.status
    try:
        status = with_hooks(run, run_hooks[1:], stage)
    except EnforcerError as error:
        status = error.status
        raise
    finally:
        run_hooks[0].after(status)
    return status
