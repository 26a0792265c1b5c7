"""``enforcer run``."""

import argparse
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from enforcer.cli.loading import load_policy
from enforcer.cli.options import add_policy_options, layers_without
from enforcer.cli.parser import Parser
from enforcer.errors import RefusedError
from enforcer.plan.host import BPF_LSM
from enforcer.sandbox import probe
from enforcer.sandbox.site import Site

if TYPE_CHECKING:
    from enforcer.supervisor.session import Session, Tell

EXIT_DENIED = 3

_EXAMPLES = """\
  enforcer run -- claude
  enforcer run --allow-domain github.com --block-command sudo -- make
  enforcer run --policy ./agent.toml --audit run.jsonl --fail-on-deny -- ./agent.sh
  enforcer run --detach -- claude
  enforcer run --session last -- bash

exit status: the command's, or 128+N for signal N; 125 for a bad policy or the enforcer's own failure; 126 if the
command is refused or a rule cannot be enforced; 127 if it is not found; 2 for usage; 3 for --fail-on-deny;
123 if --tripwire found a change."""


def main(arguments: list[str]) -> int:
    parser = Parser("run", "[options] -- CMD [ARG...]", "Run a command and its descendants under a policy.", _EXAMPLES)
    add_policy_options(parser)
    parser.add_argument("--session", metavar="ID", help="run under that session's policy, and in its log")
    parser.add_argument("-d", "--detach", action="store_true", help="print the session's id and leave it running")
    text = "take up a signed policy that is dropped in .staging/ beside this one"
    parser.add_argument("--watch-policy", action="store_true", help=text)
    add = parser.add_argument
    add("--git-snapshot", action="store_true", help="record each repository's state before and after the run")
    add("--git-snapshot-dir", metavar="DIR", help="keep that record there, out of the sandbox's reach")
    add("--git-snapshot-untracked", action="store_true", help="also list and hash the untracked files")
    add("--tripwire", action="store_true", help="end the run if a protected file changes, and revert that")
    add = parser.add_mutually_exclusive_group().add_argument
    text = "allow and record all that is not denied by name, for `policy generate`"
    add("--learn", dest="mode", action="store_const", const="learn", help=text)
    text = "enforce nothing of the policy, and log what it would have denied"
    add("--audit-only", dest="mode", action="store_const", const="audit-only", help=text)
    parser.add_argument("--checkpoint", action="store_true", help="save the workspace first, for `enforcer undo`")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    argv = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not argv and not options.print_policy:
        parser.error("no command given; put it after --")
    if options.detach and options.fail_on_deny:
        parser.error("--detach returns before --fail-on-deny could; `enforcer why last` exits 1 after a denial")
    if options.git_snapshot_dir == "":
        parser.error("--git-snapshot-dir: the value is empty")
    if options.session is None:
        loaded, joining = load_policy(options, argv[0] if argv else "", launching=not options.print_policy), ""
    else:
        from enforcer.cli.joining import load_session

        loaded, joining = load_session(options, argv[0] if argv else "", launching=not options.print_policy)
    if options.print_policy:
        return loaded.print_policy()
    if reason := probe.unsupported():
        raise RefusedError(f"{reason}; `check` and `why` work here")
    if options.mode:
        from enforcer.cli.trial import begin_trial

        loaded = begin_trial(loaded, options.mode)
        options.without.append(BPF_LSM)  # it reports no allowed access, and the broker does
    from enforcer.supervisor.session import Session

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
        from enforcer.supervisor.detach import detach

        return detach(prepare, supervise, loaded.tell, loaded.site.account.uid)
    # Nothing is buffered or left to clean up, and tearing the interpreter down takes milliseconds.
    os._exit(supervise(prepare(loaded.tell)))


def _accompany(session: "Session", options: argparse.Namespace, site: Site, argv: list[str], tell: "Tell") -> "Session":
    if options.checkpoint:
        from enforcer.supervisor.start_checkpoint import StartCheckpoint

        session.companions.append(StartCheckpoint(session, site, argv))
    if options.tripwire or options.git_snapshot or options.git_snapshot_untracked or options.git_snapshot_dir:
        from enforcer.cli.companions import add_companions

        add_companions(session, options, site, argv, tell)
    return session
