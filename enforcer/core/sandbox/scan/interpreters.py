"""Find a script's interpreter, which makes its connections and so is the program that a network rule must name."""

import os
from collections.abc import Iterable

from enforcer.core.base import paths
from enforcer.core.policy.network.rules import NetworkRule

_MAX_LINE = 256  # as the kernel has them
_MAX_DEPTH = 5


def locate(program: str, search_path: str) -> str:
    found = program if "/" in program else next(paths.on_search_path(program, search_path), f"/usr/bin/{program}")
    return os.path.realpath(found)


def running_file(path: str, search_path: str) -> str:
    """Return the file itself, or the interpreter that its ``#!`` line leads to."""
    for _ in range(_MAX_DEPTH):
        if not (words := _interpreter_line(path)):
            break
        if paths.base(words[0]) == "env":
            words = [word for word in words[1:] if not word.startswith("-") and "=" not in word] or words
        path = locate(words[0], search_path)
    return path


def script_notices(rules: Iterable[NetworkRule], search_path: str) -> list[str]:
    named = ((rule, program, locate(program, search_path)) for rule in rules for program in rule.programs)
    return [
        f"network rule {rule.id} does not apply to {program}: it is a script, so {interpreter} makes its connections"
        for rule, program, path in named
        if (interpreter := running_file(path, search_path)) != path
    ]


def _interpreter_line(path: str) -> list[str]:
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            line = file.readline(_MAX_LINE).partition(b"\0")[0]
    except OSError:
        return []
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
