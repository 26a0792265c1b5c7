"""``enforcer policy``. Each subcommand is the module ``policy_NAME``, with a ``main`` of its own."""

import sys

from enforcer.core.base.errors import UsageError
from enforcer.core.base.text import suggestion

SUBCOMMANDS = {
    "show": "print a session's policy",
    "keygen": "make a key for signing policies",
    "sign": "sign policy files",
    "verify": "check a policy's signature, and those of the files that it pulls in",
    "patch": "change a running session's policy",
    "generate": "write a policy that allows what some sessions did",
    "replay": "judge a recorded run against a draft",
    "schema": "print a JSON Schema of the policy format, for editors",
    "import": "print a policy made from agentsh, SHADI, sandbox-runtime or Clash settings",
}


def main(arguments: list[str]) -> int:
    word = arguments[0] if arguments else ""
    if word in ("", "--help", "-h"):
        listing = "\n".join(f"  {name:10}{summary}" for name, summary in SUBCOMMANDS.items())
        text = f"usage: enforcer policy SUBCOMMAND [options]\n\nsubcommands:\n{listing}"
        print(text, file=sys.stdout if word else sys.stderr)
        return 0 if word else UsageError.status
    if word not in SUBCOMMANDS:
        raise UsageError(f"unknown subcommand 'policy {word}'" + suggestion(word, SUBCOMMANDS))
    status: int = __import__(
        __import__("enforcer.registry", fromlist=["MODULES"]).MODULES[f"policy_{word}"], fromlist=["main"]
    ).main(arguments[1:])
    return status
