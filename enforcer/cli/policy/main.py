"""``enforcer policy``. Each subcommand has a module of its own."""

import sys

from enforcer.cli import commands
from enforcer.core.base.errors import UsageError
from enforcer.core.base.text import suggestion


def main(arguments: list[str]) -> int:
    word, known = arguments[0] if arguments else "", commands.summaries("policy")
    if word in ("", "--help", "-h"):
        listing = "\n".join(f"  {name:10}{summary}" for name, summary in known.items())
        text = f"usage: enforcer policy SUBCOMMAND [options]\n\nsubcommands:\n{listing}"
        print(text, file=sys.stdout if word else sys.stderr)
        return 0 if word else UsageError.status
    if word not in known:
        raise UsageError(f"unknown subcommand 'policy {word}'" + suggestion(word, known))
    return commands.call(f"policy {word}", arguments[1:])
