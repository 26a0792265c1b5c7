"""``enforcer policy schema``."""

import json

from enforcer.cli.parser import Parser
from enforcer.policy.schema import SCHEMA

_EXAMPLES = """\
  enforcer policy schema > enforcer.schema.json

A first line of `#:schema ./enforcer.schema.json` in a policy points an editor that uses Taplo to it."""


def main(arguments: list[str]) -> int:
    Parser("policy schema", "", "Print a JSON Schema of the policy format.", _EXAMPLES).parse_args(arguments)
    print(json.dumps(SCHEMA, indent=2))
    return 0
