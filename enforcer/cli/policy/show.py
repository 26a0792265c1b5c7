"""``enforcer policy show``."""

import contextlib
import json
import tomllib

from enforcer.api.render import render
from enforcer.api.sessions import client
from enforcer.api.sessions import store as sessions_store
from enforcer.api.sessions.restore import restore
from enforcer.api.sessions.store import Session
from enforcer.console.parser import Parser
from enforcer.core.base.text import notice
from enforcer.core.supervisor.control.protocol import ControlError

_EXAMPLES = """\
  enforcer policy show last
  enforcer policy show 3fa9 > agent.toml"""


def main(arguments: list[str]) -> int:
    parser = Parser("policy show", "ID [--json]", "Print a session's policy, with every patch.", _EXAMPLES)
    parser.add_argument("session", metavar="ID", help="an id, the start of one, or last")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    options = parser.parse_args(arguments)
    session = sessions_store.find(options.session)
    restored = restore(session, {})
    text = render(restored.policy, restored.run_context.context)
    pending = notify_pending(session)
    record = {"session": session.id, "policy": tomllib.loads(text), "pending_restart": pending}
    print(json.dumps(record) if options.json else text)
    return 0


def notify_pending(session: Session, only: str = "") -> dict[str, str]:
    """By axis, why a run that is going does not hold all of the stored policy."""
    pending: dict[str, str] = {}
    for run in session.live:
        with contextlib.suppress(ControlError):
            pending |= client.request(session.directory, run.number, "pending", timeout=2)["pending"]
    for axis in (axis for axis in pending if only in ("", axis)):
        notice(f"not in force in the run that is going ({axis}): {pending[axis]}")
    return pending
