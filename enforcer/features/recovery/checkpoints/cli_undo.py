"""``enforcer undo``."""

from enforcer.console.parser import Parser
from enforcer.core.base.errors import EnforcerError
from enforcer.features.recovery.checkpoints.cli_common import add_store_options, open_store, return_to
from enforcer.features.recovery.checkpoints.store import START

_EXAMPLES = """\
  enforcer run --checkpoint -- claude
  enforcer undo --dry-run
  enforcer undo

exit status: 0, or 1 if something could not be restored."""


def main(arguments: list[str]) -> int:
    summary = "Return the workspace to how it was when the latest `run --checkpoint` began."
    parser = Parser("undo", "[--dry-run] [options]", summary, _EXAMPLES)
    parser.add_argument("-n", "--dry-run", action="store_true", help="only list what would change")
    add_store_options(parser)
    options = parser.parse_args(arguments)
    store, session = open_store(options)
    starts = [
        checkpoint for checkpoint in store.all() if checkpoint.kind == START and session in ("", checkpoint.session)
    ]
    if store.damaged:
        raise EnforcerError(
            f"{store.directory}/{store.damaged[0]}.json is corrupt, and may be the one to return to; "
            "name another to `enforcer checkpoint rollback`"
        )
    if not starts:
        raise EnforcerError(
            f"no run in {store.workspace}{f' of session {session}' if session else ''} began with --checkpoint; "
            "`enforcer checkpoint list` and `enforcer trash list` show what else there is"
        )
    return return_to(store, starts[0], options)
