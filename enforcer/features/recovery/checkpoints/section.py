"""The ``[checkpoints]`` section, and the commands that an automatic checkpoint comes before."""

from collections.abc import Iterable, Sequence

from enforcer.core.base import paths
from enforcer.core.policy.load.table import Source, last, sections
from enforcer.features.git_guardrails import commands

AUTO_RULE = "checkpoints.auto"

_BY_OPERANDS = ("rm", "mv")
_MULTI_CALL = ("busybox", "toybox", "coreutils")
# The parser names only the commands that the guardrails evaluate, so these pass for two of them.
_STAND_INS = {**dict.fromkeys(("checkout", "restore", "switch", "rm", "mv"), "reset"), "stash": "send-pack"}
_ALIASES = [word for name, known in _STAND_INS.items() for word in ("-c", f"alias.{name}={known}")]


def read_auto(sources: Sequence[Source]) -> bool:
    return last((table.value("auto", bool) for table in sections(sources, "checkpoints", ("auto",))), False)


def destructive(names: Iterable[str], argv: list[str]) -> list[str] | None:
    """None if it needs no checkpoint. Else its command line, if that names all it can touch, or an empty list."""
    called = paths.base(argv[0]) if argv else ""
    bases = [*map(paths.base, names), called]
    if called in _MULTI_CALL:
        return argv[1:] if argv[1:2] and argv[1] in _BY_OPERANDS else None
    if known := next((name for name in bases if name in _BY_OPERANDS), ""):
        return [known, *argv[1:]]
    if not any(name.partition("-")[0] == "git" for name in bases):
        return None
    first = [called.removeprefix("git-")] * called.startswith("git-")
    git = commands.parse("git", [*_ALIASES, *first, *argv[1:]], "/")
    if git.command == "send-pack":
        return [] if "stash" in (*first, *argv) and git.operands[:1] not in (["list"], ["show"]) else None
    return [] if git.command == "reset" or (git.command == "clean" and "dry-run" not in git.options) else None
