"""``enforcer secret``.

- ``set`` reads the value from standard input or a prompt, never from an argument, and only ``fetch`` prints a value.
"""

import os
import sys

from enforcer.console.parser import Parser
from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import notice, printable

_USAGE = "set KEY | list [--json] | rm KEY | fetch NAME"
_EXAMPLES = """\
  enforcer secret set openai                      # asks for the value
  gh auth token | enforcer secret set github
  enforcer secret list
  enforcer secret rm openai
  password=$(enforcer secret fetch db)            # inside a run, in a program that [[secret]] names

exit status: 0, or 1 if the secret is missing or refused or the keyring cannot be used; 2 for usage."""


def main(arguments: list[str]) -> int:
    parser = Parser("secret", _USAGE, "Keep secrets in the system keyring, or fetch one inside a run.", _EXAMPLES)
    parser.add_argument("action", choices=("set", "list", "rm", "fetch"), metavar="ACTION", help="what to do")
    parser.add_argument("name", nargs="?", metavar="KEY", help="the secret's name")
    parser.add_argument("--json", action="store_true", help="list: print a JSON array")
    options, extra = parser.parse_known_args(arguments)
    if extra and extra != ["--"]:  # which is not repeated: it is likely to be the value
        parser.error(
            "too many arguments; `set` reads the value from standard input, to keep it out of `ps` and history"
        )
    if (options.action == "list") != (options.name is None):
        parser.error("list takes no name" if options.name else f"{options.action} needs the secret's name")
    try:
        if options.action == "list":
            return _list(options.json)
        from enforcer.features.secrets.references import key_name

        try:
            name = key_name(options.name)
        except ValueError as error:
            parser.error(str(error))
        return {"set": _set, "rm": _remove, "fetch": _fetch}[options.action](name)
    except EnforcerError as error:
        if error.status == 2:
            raise
        notice(f"secret {options.name}: {error}" if options.action in ("set", "rm") else str(error))
        return 1


def _set(key: str) -> int:
    from enforcer.features.secrets.sources import keyring
    from enforcer.features.secrets.sources.child import MAX_BYTES
    from enforcer.features.secrets.sources.read import as_text

    keyring.store(key, as_text(_typed(key) if os.isatty(0) else sys.stdin.buffer.read(MAX_BYTES + 1)))
    notice(f'stored; a policy names it as "keyring:{key}"')
    return 0


def _typed(key: str) -> bytes:
    import getpass

    try:
        return os.fsencode(getpass.getpass(f"value of {key}: "))
    except (EOFError, UnicodeError):
        return b""


def _list(as_json: bool) -> int:
    import json

    from enforcer.features.secrets.sources import keyring

    for line in [json.dumps(keyring.names())] if as_json else keyring.names():
        print(printable(line))
    return 0


def _remove(key: str) -> int:
    from enforcer.features.secrets.sources import keyring

    if not keyring.remove(key):
        raise EnforcerError("it is not in the keyring; `enforcer secret list` shows what is")
    return 0


def _fetch(name: str) -> int:
    from enforcer.features.secrets.delivery.protocol import fetch

    sys.stdout.buffer.write(fetch(name, os.environ))
    return 0
