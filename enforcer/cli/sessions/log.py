"""``enforcer log``."""

import gc
import json
import sys
import time

from enforcer.api.sessions import describe
from enforcer.api.sessions import store as sessions_store
from enforcer.api.sessions.log_reader import LogReader
from enforcer.console.parser import Parser
from enforcer.core.base.text import notice
from enforcer.core.policy.verdict import DENY

_FOLLOW_SECONDS = 0.1
_EXAMPLES = """\
  enforcer log last --denied
  enforcer log -f 3fa9 --json | jq .host"""


def main(arguments: list[str]) -> int:
    parser = Parser("log", "[-f] [--denied] [--network] [--json] [ID]", "Print a session's audit log.", _EXAMPLES)
    parser.add_argument("session", metavar="ID", nargs="?", default=sessions_store.LAST, help="default: last")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the session ends")
    parser.add_argument("--denied", action="store_true", help="only denials")
    parser.add_argument("--network", action="store_true", help="only lookups, connections and requests")
    parser.add_argument("--json", action="store_true", help="print each event as a line of JSON")
    options = parser.parse_args(arguments)
    session = sessions_store.find(options.session)
    reader = LogReader(session.log)
    show = json.JSONEncoder(separators=(",", ":")).encode if options.json else describe.line
    gc.enable()
    while True:
        # Asked before reading, so that the last lines of a run that ends meanwhile are not missed.
        more = options.follow and (now := sessions_store.read(session.directory)) and now.live
        for event in reader:
            if options.network and "host" not in event:
                continue
            if not options.denied or event.get("action") in (DENY, describe.WOULD_DENY):
                sys.stdout.write(show(event) + "\n")
        sys.stdout.flush()
        if not more:
            break
        time.sleep(_FOLLOW_SECONDS)
    for note in reader.notes():
        notice(note)
    return 0
