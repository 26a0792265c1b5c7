"""``enforcer policy show``."""

import json
import tomllib

from enforcer.cli.parser import Parser
from enforcer.policy.render import render
from enforcer.sessions import catalogue
from enforcer.sessions.restore import restore

_EXAMPLES = """\
  enforcer policy show last
  enforcer policy show 3fa9 > agent.toml"""


def main(arguments: list[str]) -> int:
    parser = Parser("policy show", "ID [--json]", "Print a session's policy, with every patch.", _EXAMPLES)
    parser.add_argument("session", metavar="ID", help="an id, the start of one, or last")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    options = parser.parse_args(arguments)
    session = catalogue.find(options.session)
    restored = restore(session, {})
    text = render(restored.policy, restored.site.context)
    print(json.dumps({"session": session.id, "policy": tomllib.loads(text)}) if options.json else text)
    return 0
