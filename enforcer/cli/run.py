"""``enforcer run``."""

import os
from collections.abc import Callable, Iterable

from enforcer.api.load import load_policy
from enforcer.cli.run_options import parse
from enforcer.console.options import layers_without
from enforcer.core.base.errors import RefusedError
from enforcer.core.plan.host import BPF_LSM
from enforcer.core.sandbox.probe import host as probe
from enforcer.core.sandbox.run_context import Site
from enforcer.core.startup.light import TYPE_CHECKING

if TYPE_CHECKING:
    from argparse import Namespace

    from enforcer.core.supervisor.run import Session, Tell

EXIT_DENIED = 3


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    argv = options.command
    if options.session is None:
        loaded, joining = load_policy(options, argv[0] if argv else "", launching=not options.print_policy), ""
    else:
        from enforcer.api.sessions.join import load_session

        loaded, joining = load_session(options, argv[0] if argv else "", launching=not options.print_policy)
    if options.print_policy:
        return loaded.print_policy()
    if reason := probe.unsupported():
        raise RefusedError(f"{reason}; `check` and `why` work here")
    if options.mode:
        from enforcer.features.learning.record.flags import begin_trial

        loaded = begin_trial(loaded, options.mode)
        options.without.append(BPF_LSM)  # it reports no allowed access, and the broker does
    from enforcer.core.supervisor.run import Session

    def prepare(tell: Callable[[Iterable[str]], None]) -> Session:
        return _accompany(
            Session(loaded.policy, loaded.site, argv, options.audit, tell, joining), options, loaded.site, argv, tell
        )

    def supervise(session: Session) -> int:
        try:
            status = session.run(layers_without(options))
        finally:
            loaded.tell(session.summary())
            loaded._replace(quiet=False).tell(session.witness.closing_lines() if session.witness else ())
        return EXIT_DENIED if options.fail_on_deny and status == 0 and session.denied else status

    if options.detach:
        from enforcer.features.detach.daemon import detach

        return detach(prepare, supervise, loaded.tell, loaded.site.account.uid)
    # Nothing is buffered or left to clean up, and tearing the interpreter down takes milliseconds.
    os._exit(supervise(prepare(loaded.tell)))


def _accompany(session: "Session", options: "Namespace", site: Site, argv: list[str], tell: "Tell") -> "Session":
    if options.checkpoint:
        from enforcer.features.recovery.checkpoints.run_hook import StartCheckpoint

        session.companions.append(StartCheckpoint(session, site, argv))
    if options.tripwire or options.git_snapshot or options.git_snapshot_untracked or options.git_snapshot_dir:
        from enforcer.features.recovery.flags import add_companions

        add_companions(session, options, site, argv, tell)
    return session
