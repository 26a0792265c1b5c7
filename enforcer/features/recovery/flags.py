"""The flags of ``run`` that put a witness beside it."""

import argparse
from collections.abc import Callable, Iterable

from enforcer.core.sandbox.run_context import Site
from enforcer.core.supervisor.run import Session


def add_companions(
    session: Session, options: argparse.Namespace, site: Site, argv: list[str], tell: Callable[[Iterable[str]], None]
) -> None:
    """They finish in reverse order, so a snapshot shows the files as the tripwire has left them."""
    name = f"{session.entry.session}-{session.entry.number}"
    folder, untracked = options.git_snapshot_dir, options.git_snapshot_untracked
    if options.git_snapshot or folder or untracked:
        from enforcer.features.recovery.git_snapshot.supervisor import GitSnapshot

        session.companions.append(GitSnapshot(site, name, argv, folder, untracked, tell))
    if options.tripwire:
        from enforcer.features.recovery.tripwire.supervisor import Tripwire

        session.companions.append(Tripwire(site, name))
