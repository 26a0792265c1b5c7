"""The entry point. Only the chosen command's module is imported."""

import gc
import os
import sys

from enforcer import __version__
from enforcer.core.base.errors import EnforcerError, UsageError
from enforcer.core.base.text import notice, suggestion
from enforcer.core.startup import bytecode

COMMANDS = {
    "run": "run a command in the sandbox (alias: wrap)",
    "check": "validate a policy, and show how this host would enforce it",
    "why": "say whether an action would be allowed, and by which rule",
    "ps": "list sessions",
    "log": "print or follow a session's audit log",
    "report": "sum a session up, as text or as a page",
    "tree": "show a running session's processes",
    "attach": "take the terminal of a run that was started with --detach",
    "stop": "end a session's runs",
    "rm": "remove a session, and keep its audit log",
    "prune": "remove the sessions that have ended",
    "backup": "save the configuration, policies, sessions and audit logs, without secrets",
    "restore": "check a backup, and put its files back",
    "checkpoint": "save the workspace, and return to how it was",
    "undo": "return the workspace to the start of the latest `run --checkpoint`",
    "trash": "list, restore or drop what runs removed",
    "watch": "answer the calls that wait for approval, at a prompt",
    "approve": "let one waiting call go ahead",
    "deny": "refuse one waiting call",
    "totp": "enrol an authenticator app for approvals",
    "net": "list, change or follow a session's network rules",
    "policy": "show or change a session's policy",
    "secret": "keep secrets in the system keyring, or fetch one inside a run",
    "guide": "describe a policy for the agent under it, or write that as a skill",
    "hook": "sandbox the commands of a Claude Code that you don't wrap",
    "completion": "print the completion script for bash, zsh or fish",
    "doctor": "show what this host can enforce, and how to get more",
}
_ALIASES = {"wrap": "run"}
_HELP = """\
usage: enforcer COMMAND [options]

A sandbox for AI coding agents: the kernel limits which programs they start, which files they touch and where
they connect.

commands:
{commands}

examples:
  enforcer run -- claude
  enforcer run --allow-domain github.com -- git fetch
  enforcer check --policy ./agent.toml --plan
  enforcer why read ~/.ssh/id_ed25519

`enforcer COMMAND --help` lists a command's options, and `enforcer --version` prints the version."""


def main() -> int:
    gc.disable()  # start-up allocates much and frees little; the supervisor turns it back on
    _fill_standard_streams()
    bytecode.install()
    try:
        status = _dispatch(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
        return status
    except EnforcerError as error:
        notice(str(error))
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os._exit(141)
    except Exception as error:
        if os.environ.get("ENFORCER_LOG") == "debug":
            import traceback

            traceback.print_exc()
        notice(f"failed: {error if isinstance(error, OSError) else repr(error)}; ENFORCER_LOG=debug shows where")
        os._exit(EnforcerError.status)  # if standard output is what failed, flushing it at exit would fail again


def _dispatch(arguments: list[str]) -> int:
    word = arguments[0] if arguments else ""
    if word in ("--version", "-V"):
        print(f"enforcer {__version__}")
        return 0
    if word in ("", "--help", "-h", "help"):
        listing = "\n".join(f"  {name:12}{summary}" for name, summary in COMMANDS.items())
        print(_HELP.format(commands=listing), file=sys.stdout if word else sys.stderr)
        return 0 if word else UsageError.status
    name = _ALIASES.get(word, word)
    if name not in COMMANDS:
        raise UsageError(f"unknown command '{word}'" + suggestion(word, COMMANDS))
    status: int = __import__(
        __import__("enforcer.registry", fromlist=["MODULES"]).MODULES[f"{name}"], fromlist=["main"]
    ).main(arguments[1:])
    return status


def _fill_standard_streams() -> None:
    """If the caller closed one, the next file opened would take its number and be handed to the sandbox."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
