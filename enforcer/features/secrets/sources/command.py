"""A ``cmd:`` source. It runs unconfined, so nothing that it names may be the sandbox's."""

import os
import re
import signal
from typing import NoReturn

from enforcer.core.base import paths
from enforcer.features.secrets.references import SecretRef
from enforcer.features.secrets.sources.child import run_in_child, time_limit
from enforcer.features.secrets.sources.provenance import Provenance, SecretError

_SECONDS = 60  # it may ask for a passphrase, or wait for a hardware key
_PATH_IN_TEXT = re.compile(r"""(?<![\w/.~-])(?<!:(?=//))/[^\s'"`;|&<>(),:=]+""")


def command_denial_reason(ref: SecretRef, provenance: Provenance) -> str:
    """Return why the command must not be run, going by its program, interpreter and paths; or nothing."""
    search_path = provenance.environment()["PATH"]
    if not (program := find_program(ref, search_path)):
        return "there is no such program, outside the folders that the sandbox or another user can write"
    for path in (program, *interpreter(program, search_path), *named_paths(ref)):
        if denial_reason := provenance.denial_reason(path):
            return f"{denial_reason}; keep the command and its files elsewhere"
    return ""


def run_command(ref: SecretRef, provenance: Provenance) -> bytes:
    """Run the command, and return what it prints. The caller has checked ``command_denial_reason``."""
    environment = provenance.environment()
    program = find_program(ref, environment["PATH"])

    def exec_program() -> NoReturn:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execve(program, [ref.location, *ref.arguments], environment)
        except OSError as error:
            raise SecretError(f"cannot start {program}: {error.strerror}") from None

    return run_in_child(exec_program, environment, time_limit(_SECONDS))


def find_program(ref: SecretRef, search_path: str) -> str:
    return ref.location if "/" in ref.location else next(paths.on_search_path(ref.location, search_path), "")


def named_paths(ref: SecretRef) -> list[str]:
    """Return the paths in the arguments, also in ``--file=PATH`` and a script for ``sh -c``. It starts in /."""
    whole = [f"/{word.lstrip('/')}" for word in ref.arguments if "/" in word and os.path.lexists(f"/{word}")]
    home = os.path.expanduser("~")
    texts = (word.replace("~/", f"{home}/").replace("$HOME/", f"{home}/") for word in ref.arguments)
    return list(dict.fromkeys([*whole, *(path for text in texts for path in _PATH_IN_TEXT.findall(text))]))


def interpreter(program: str, search_path: str) -> list[str]:
    """Return the programs that a script's first line names."""
    try:
        with open(os.open(program, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            line = file.readline(256)
    except OSError:
        return []
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") and b"\0" not in line else []
    found = (word if "/" in word else next(paths.on_search_path(word, search_path), "") for word in words)
    return [os.path.join("/", path) for path in found if path]
