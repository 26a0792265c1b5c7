"""The flags of ``run`` that put a witness beside it."""

import argparse
from collections.abc import Callable, Iterable

from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.supervisor.run import Run


def add_companions(
    session: Run,
    options: argparse.Namespace,
    run_context: RunContext,
    argv: list[str],
    notify: Callable[[Iterable[str]], None],
) -> None:
    """They finish in reverse order, so a snapshot shows the files as the tripwire has left them."""
    name = f"{session.entry.session}-{session.entry.number}"
    directory, untracked = options.git_snapshot_dir, options.git_snapshot_untracked
    if options.git_snapshot or directory or untracked:
        from enforcer.features.recovery.git_snapshot.supervisor import GitSnapshot

        session.run_hooks.append(GitSnapshot(run_context, name, argv, directory, untracked, notify))
    if options.tripwire:
        from enforcer.features.recovery.tripwire.supervisor import Tripwire

        session.run_hooks.append(Tripwire(run_context, name))
