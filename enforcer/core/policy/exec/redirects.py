"""An exec rule's ``redirect_to``: what runs in the program's place."""

from typing import NamedTuple

from enforcer.core.policy.context import Context
from enforcer.core.policy.exec.keys import KEYS
from enforcer.core.policy.table import Table
from enforcer.core.policy.verdict import REDIRECT

ARGUMENTS = "{args}"
_EXAMPLE = 'redirect_to = { command = "NAME", args = ["{args}"] }'


class Replacement(NamedTuple):
    """The command and arguments that a redirect runs in a program's place."""

    command: str  # a bare name, or an absolute path
    args: tuple[str, ...]

    def argv(self, original: list[str]) -> list[str]:
        words = (original[1:] if word == ARGUMENTS else [word] for word in self.args)
        return [self.command, *(word for group in words for word in group)]


def read_replacement(rule: Table, action: str, context: Context) -> Replacement:
    if action != REDIRECT:
        raise rule.error("redirect_to", 'goes only with action = "redirect"')
    if not isinstance(rule.data.get("redirect_to"), dict):
        raise rule.error("redirect_to" if "redirect_to" in rule.data else "action", f"a redirect needs {_EXAMPLE}")
    table = rule.table("redirect_to")
    assert table
    if not table.value("command", str):
        raise table.error("", f"needs a command, as in {_EXAMPLE}")
    (command,) = table.each("command", lambda text: _command(text, context))
    args = table.each("args", _argument) if "args" in table.data else [ARGUMENTS]
    return Replacement(command, tuple(args))


def _command(text: str, context: Context) -> str:
    if "/" not in context.expand(text) and len(text.split()) > 1:
        raise ValueError("expected one program; its arguments go in args")
    try:
        spellings: list[str] = list(KEYS["parent_exe"].read(text, context, False))
    except ValueError as error:
        if "${" in str(error):
            raise
        raise ValueError("expected a program's name, its absolute path, or ./NAME in the workspace") from None
    return spellings[0]


def _argument(text: str) -> str:
    if ARGUMENTS in text and text != ARGUMENTS:
        raise ValueError('{args} must be an item of its own; for a shell, write ["-c", "... \\"$@\\"", "sh", "{args}"]')
    return text
