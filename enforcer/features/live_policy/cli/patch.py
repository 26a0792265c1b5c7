"""``enforcer policy patch``."""

import argparse
import os
from typing import Any

from enforcer.console.options import command_rule, program_name
from enforcer.console.parser import Parser
from enforcer.core.base import paths
from enforcer.core.policy.load.sources import read_source
from enforcer.core.policy.match import globs
from enforcer.features.live_policy.cli import send as cli_send

# The flag, after --add- or --remove-: its value's name, section, key, and what that is.
_LISTS = (
    ("read", "GLOB", "filesystem", "read_globs", "a grant to read and execute"),
    ("write", "GLOB", "filesystem", "write_globs", "a grant to write"),
    ("allow", "GLOB", "filesystem", "allow_globs", "a grant to read, write and execute"),
    ("deny", "GLOB", "filesystem", "deny_globs", "a hidden pattern"),
    ("protect", "GLOB", "filesystem", "protect_globs", "a protected pattern"),
    ("net-allow", "HOST", "network", "allowed_hosts", "an allowed host"),
    ("net-deny", "HOST", "network", "denied_hosts", "a denied host"),
)
_COMMANDS = {"block": "deny", "allow": "allow"}
_EXAMPLES = """\
  enforcer policy patch last --add-net-allow pypi.org --add-block-command curl
  enforcer policy patch 3fa9 --remove-read ~/notes
  enforcer policy patch 3fa9 --patch-file tighten.toml --dry-run

Each axis answers applied, pending_restart, unchanged or rejected. exit status: 1 if rejected, and then nothing has
changed."""


def main(arguments: list[str]) -> int:
    parser = Parser("policy patch", "ID [options]", "Change a running session's policy.", _EXAMPLES)
    parser.add_argument("session", metavar="ID", help="an id, the start of one, or last")
    for verb in ("add", "remove"):
        for word, action in _COMMANDS.items():
            text = f"{verb} a rule to {action} a program"
            flag = f"--{verb}-{word}-command"
            parser.add_argument(
                flag, dest=flag, metavar="NAME", type=program_name, action="append", default=[], help=text
            )
        for word, value, _, _, text in _LISTS:
            flag = f"--{verb}-{word}"
            parser.add_argument(flag, dest=flag, metavar=value, action="append", default=[], help=f"{verb} {text}")
    parser.add_argument("--remove-rule", metavar="RULE", action="append", default=[], help="an exec rule, by its id")
    parser.add_argument("--patch-file", metavar="FILE", help="TOML in a policy's shape, and a [remove] table")
    cli_send.add_patch_options(parser)
    options = parser.parse_args(arguments)
    data, removed = _flags(options, "add"), _flags(options, "remove")
    if names := [rule["id"] for rule in removed.pop("rule", [])] + options.remove_rule:
        removed["rule"] = names
    data |= {"remove": removed} if removed else {}
    if bool(data) == (options.patch_file is not None):
        parser.error("give either flags that add or remove, or --patch-file")
    if data:
        return cli_send.send(options, data)
    source = read_source(options.patch_file)
    return cli_send.send(options, source.data, source.name, source.text)


def _flags(options: argparse.Namespace, verb: str) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for word, value, section, key, _ in _LISTS:
        for text in getattr(options, f"--{verb}-{word}"):
            data.setdefault(section, {}).setdefault(key, []).append(_from_here(text) if value == "GLOB" else text)
    for word, action in _COMMANDS.items():
        for name in dict.fromkeys(getattr(options, f"--{verb}-{word}-command")):
            spelled = absolute(name) if "/" in name else name
            data.setdefault("rule", []).append(command_rule(word, action, spelled))
    return data


def absolute(path: str) -> str:
    """Make a path absolute from the current directory. No link is followed here: the run evaluates those."""
    return path if path.startswith(("~", "$")) else os.path.abspath(path)


def _from_here(glob: str) -> str:
    """Anchor a relative glob at the current directory.

    A search for a name, such as ``**/*.pem``, starts at the workspace as it does in a policy.
    """
    mark, body, start = "!" if glob.startswith("!") else "", glob.removeprefix("!"), os.getcwd()
    if not body or body.startswith(("/", "~", "$", "**")):
        return glob
    while (first := body.partition("/")[0]) in (".", ".."):
        start, body = paths.parent(start) if first == ".." else start, body.partition("/")[2]
    return mark + (paths.child(globs.quote(start), body) if body else globs.quote(start))
