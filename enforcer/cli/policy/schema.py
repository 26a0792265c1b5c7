"""``enforcer policy schema``."""

import json

from enforcer.api.schema import policy_schema
from enforcer.console.parser import Parser

_EXAMPLES = """\
  enforcer policy schema > enforcer.schema.json

A first line of `#:schema ./enforcer.schema.json` in a policy points an editor that uses Taplo to it."""


def main(arguments: list[str]) -> int:
    Parser("policy schema", "", "Print a JSON Schema of the policy format.", _EXAMPLES).parse_args(arguments)
    print(json.dumps(policy_schema(), indent=2))
    return 0
