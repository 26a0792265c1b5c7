"""The entry point. Only the chosen command's module is imported."""

import gc
import io
import os
import sys

from enforcer import __version__
from enforcer.core.base.errors import EnforcerError, UsageError
from enforcer.core.base.text import notice, suggestion
from enforcer.core.startup import bytecode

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
    _use_utf8()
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
    from enforcer.cli import commands  # not before ``bytecode`` is installed

    word, known = arguments[0] if arguments else "", commands.summaries()
    if word in ("--version", "-V"):
        print(f"enforcer {__version__}")
        return 0
    if word in ("", "--help", "-h", "help"):
        listing = "\n".join(f"  {name:12}{summary}" for name, summary in known.items())
        print(_HELP.format(commands=listing), file=sys.stdout if word else sys.stderr)
        return 0 if word else UsageError.status
    name = commands.ALIASES.get(word, word)
    if name not in known:
        raise UsageError(f"unknown command '{word}'" + suggestion(word, known))
    return commands.call(name, arguments[1:])


def _use_utf8() -> None:
    """Take names and write output as UTF-8 in any locale, starting Python again if it has chosen otherwise.

    Policies and logs are UTF-8, so a name in one must stand for the same file whatever the caller's locale is.
    """
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _fill_standard_streams() -> None:
    """Open /dev/null on each closed standard stream.

    Otherwise the next file opened would take that number, and be handed to the sandbox.
    """
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
