"""``enforcer checkpoint``."""

import argparse
import json
import os
import time

from enforcer.console.parser import Parser
from enforcer.console.progress import Progress
from enforcer.console.sessions import notify_each
from enforcer.console.units import age
from enforcer.core.base.errors import UsageError
from enforcer.core.base.text import notice, printable
from enforcer.core.sandbox.account import choose_account
from enforcer.features.recovery.checkpoints import cli_common
from enforcer.features.recovery.checkpoints.compare import changes
from enforcer.features.recovery.checkpoints.store import MANUAL, Checkpoint, Checkpoints
from enforcer.features.recovery.fs.entries import SKIPPED

_USAGE = "create [--reason R] | list | show ID [--diff] | rollback ID [--dry-run] | purge [--older-than AGE] [--keep N]"
_OWN_OPTIONS = {"reason": "create", "diff": "show", "dry_run": "rollback", "older_than": "purge", "keep": "purge"}
_DAY = 86400
_EXAMPLES = """\
  enforcer checkpoint create --reason "before the refactoring"
  enforcer checkpoint show last --diff
  enforcer checkpoint rollback 3fa1 --dry-run
  enforcer checkpoint purge --older-than 7d --keep 5

ID is an id, the start of one, or `last`.
exit status: 0; 1 if a rollback could not restore something; 125 if nothing was done."""


def main(arguments: list[str]) -> int:
    parser = Parser("checkpoint", _USAGE, "Save the workspace, and return to how it was.", _EXAMPLES)
    add = parser.add_argument
    add("verb", choices=tuple(_VERBS), help="what to do")
    add("id", nargs="?", metavar="ID", help="show, rollback: the checkpoint")
    add("--reason", metavar="R", help="create: a note to find it by")
    add("--diff", action="store_true", default=None, help="show: how the workspace differs from it now")
    add("-n", "--dry-run", action="store_true", default=None, help="rollback: only list what would change")
    add("--older-than", metavar="AGE", type=age, help="purge: only those this old (default: 24h)")
    add("--keep", metavar="N", type=int, help="purge: spare the newest N; alone, it removes all the others")
    cli_common.add_store_options(parser)
    options = parser.parse_intermixed_args(arguments)
    if (options.id is None) == (options.verb in ("show", "rollback")):
        parser.error(f"{options.verb} takes {'an' if options.id is None else 'no'} ID")
    for name, verb in _OWN_OPTIONS.items():
        if getattr(options, name) is not None and verb != options.verb:
            parser.error(f"--{name.replace('_', '-')} goes with {verb}")
    if (options.keep or 0) < 0:
        parser.error("--keep cannot be negative")
    options.dry_run = bool(options.dry_run)
    return _VERBS[options.verb](*cli_common.open_store(options), options)


def _create(store: Checkpoints, session: str, options: argparse.Namespace) -> int:
    if not os.path.isdir(store.workspace):
        raise UsageError(f"--workspace: {store.workspace} is not a directory")
    account = choose_account(None, store.workspace, os.environ)
    taken = store.create(account, MANUAL, options.reason or "", session)
    notify_each("not in the checkpoint", taken.skipped)
    print(json.dumps(taken.summary()) if options.json else taken.id)
    return 0


def _list(store: Checkpoints, session: str, options: argparse.Namespace) -> int:
    found = [checkpoint for checkpoint in store.all() if session in ("", checkpoint.session)]
    for name in store.damaged:
        notice(f"{store.directory}/{name}.json is corrupt")
    if options.json:
        print(json.dumps([checkpoint.summary() for checkpoint in found]))
    elif found:
        from enforcer.console.tables import print_table

        rows = ((c.id, _when(c), _kind(c), c.session or "-", c.files, c.size, c.reason) for c in found)
        print_table(("ID", "CREATED", "KIND", "SESSION", "FILES", "BYTES", "REASON"), rows, long=("REASON",))
    else:
        notice(f"no checkpoint of {store.workspace}")
    return 0


def _show(store: Checkpoints, session: str, options: argparse.Namespace) -> int:
    from enforcer.features.recovery.checkpoints.diff import unified

    found = store.find(options.id, session)
    if not options.json:
        facts = {"id": found.id, "created": _when(found), "kind": _kind(found), "reason": found.reason}
        facts |= {"session": found.session, "workspace": found.workspace}
        facts["holds"] = f"{found.files:,} files, {found.size:,} bytes"
        for key, value in (*facts.items(), *(("skipped", f"{path} ({why})") for path, why in found.skipped)):
            print(printable(f"{key + ':':11}{value or '-'}"))
    if not options.diff:
        print(json.dumps(found.summary()) + "\n" if options.json else "", end="")
        return 0
    account = choose_account(str(found.uid) if os.geteuid() == 0 else None, "/", os.environ)
    with store.locked():
        try:
            with Progress() as progress:
                now = store.capture(account, progress, MANUAL, "")
        except OSError as error:
            raise store.failure("read", error) from None
        listed = []
        for change in changes(store.objects, found.root, now.root):
            if (change.old is None and found.partial) or (change.old and change.old.kind == SKIPPED and change.new):
                continue
            lines = unified(store.objects, change)
            if options.json:
                listed.append(cli_common.describe(change) | {"diff": "\n".join(lines)})
                continue
            cli_common.print_change(change)
            for line in lines:
                print("\t".join(map(printable, line.split("\t"))))
    print(json.dumps(found.summary() | {"changes": listed}) + "\n" if options.json else "", end="")
    return 0


def _rollback(store: Checkpoints, session: str, options: argparse.Namespace) -> int:
    return cli_common.return_to(store, store.find(options.id, session), options)


def _purge(store: Checkpoints, session: str, options: argparse.Namespace) -> int:
    from enforcer.features.recovery.checkpoints.purge import purge

    older_than = _DAY if options.older_than is None and options.keep is None else options.older_than or 0
    try:
        with Progress() as progress:
            gone = purge(store, older_than, options.keep or 0, session, progress)
    except OSError as error:
        raise store.failure("finish purging the checkpoints of", error) from None
    for line in [json.dumps(gone)] if options.json else gone:
        print(printable(line))
    notice(f"{len(gone)} removed")
    return 0


def _when(checkpoint: Checkpoint) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(checkpoint.created))


def _kind(checkpoint: Checkpoint) -> str:
    return f"{checkpoint.kind}, partial" if checkpoint.partial else checkpoint.kind


_VERBS = {"create": _create, "list": _list, "show": _show, "rollback": _rollback, "purge": _purge}
