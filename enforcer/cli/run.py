"""``enforcer run``."""

import os
from collections.abc import Callable, Iterable

from enforcer.api.load import load_policy
from enforcer.cli.run_options import parse
from enforcer.console.options import layers_without
from enforcer.core.base.errors import RefusedError
from enforcer.core.plan.host import BPF_LSM
from enforcer.core.sandbox.probe import host as probe_host
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.startup.light import TYPE_CHECKING

if TYPE_CHECKING:
    from argparse import Namespace

    from enforcer.core.supervisor.run import Notify, Run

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
    if reason := probe_host.unsupported():
        raise RefusedError(f"{reason}; `check` and `why` work here")
    if options.mode:
        from enforcer.features.learning.record.flags import begin_permissive

        loaded = begin_permissive(loaded, options.mode)
        options.without.append(BPF_LSM)  # it reports no allowed access, and the broker does
    from enforcer.core.supervisor.run import Run

    def prepare(notify: Callable[[Iterable[str]], None]) -> Run:
        return _accompany(
            Run(loaded.policy, loaded.run_context, argv, options.audit, notify, joining),
            options,
            loaded.run_context,
            argv,
            notify,
        )

    def supervise(session: Run) -> int:
        try:
            status = session.run(layers_without(options))
        finally:
            loaded.notify(session.summary())
            loaded._replace(quiet=False).notify(session.recorder.closing_lines() if session.recorder else ())
        return EXIT_DENIED if options.fail_on_deny and status == 0 and session.denied else status

    if options.detach:
        from enforcer.features.detach.daemon import detach

        return detach(prepare, supervise, loaded.notify, loaded.run_context.account.uid)
    # Nothing is buffered or left to clean up, and tearing the interpreter down takes milliseconds.
    os._exit(supervise(prepare(loaded.notify)))


def _accompany(
    session: "Run", options: "Namespace", run_context: RunContext, argv: list[str], notify: "Notify"
) -> "Run":
    if options.checkpoint:
        from enforcer.features.recovery.checkpoints.run_hook import StartCheckpoint

        session.run_hooks.append(StartCheckpoint(session, run_context, argv))
    if options.tripwire or options.git_snapshot or options.git_snapshot_untracked or options.git_snapshot_dir:
        from enforcer.features.recovery.flags import add_companions

        add_companions(session, options, run_context, argv, notify)
    return session
