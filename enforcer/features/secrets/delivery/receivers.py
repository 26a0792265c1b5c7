"""The programs that may fetch a secret, pinned to the files that they are when the run starts.

- A program is known by its inode, change time and size, so neither a copy nor a changed file passes for it.
"""

import os
import sys
from typing import NamedTuple

from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError
from enforcer.core.state import dirs
from enforcer.features.secrets.section import Delivery, Receiver
from enforcer.features.secrets.sources.command import interpreter

Stamp = tuple[int, ...]

_LOADER_PREFIXES = ("LD_", "BASH_FUNC_")
_LOADER_NAMES = frozenset(
    (
        *("GCONV_PATH", "GLIBC_TUNABLES", "OPENSSL_CONF", "OPENSSL_ENGINES", "OPENSSL_MODULES"),
        *("BASH_ENV", "SHELLOPTS", "BASHOPTS", "ZDOTDIR"),
        *("PYTHONPATH", "PYTHONHOME", "PYTHONINSPECT", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "PYTHONWARNINGS"),
        *("PYTHONPLATLIBDIR", "NODE_OPTIONS", "NODE_PATH", "PERL5OPT", "PERL5LIB", "PERLLIB", "RUBYOPT", "RUBYLIB"),
        *("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"),
    )
)


class Pinned(NamedTuple):
    """A program's file as it was when the run started."""

    path: str
    stamp: Stamp
    interpreters: tuple[Stamp, ...]  # what a script may exec and still be itself, as `#!/usr/bin/env bash` does
    as_hashed: bool = True


def is_loader_variable(name: str) -> bool:
    """Whether a variable makes a program load code that is not its own."""
    return name in _LOADER_NAMES or name.startswith(_LOADER_PREFIXES)


def stamp(status: os.stat_result) -> Stamp:
    """Return what tells a file from its copies, and from itself once changed."""
    return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size


def locate(program: str, search_path: str) -> str:
    """Return a program's path, or nothing if there is no such file."""
    path = program if "/" in program else next(paths.on_search_path(program, search_path), "")
    return path if os.path.isfile(path) else ""


def pin(delivery: Delivery, receiver: Receiver, launched: str, search_path: str) -> Pinned:
    """Pin a receiver to its file, and check the file's SHA-256 if the policy gives one. Raises PolicyError."""
    if not (path := locate(receiver.program or launched, search_path)):
        raise PolicyError(f"secret {delivery.name}: there is no program {receiver.program} to deliver it to")
    try:
        pinned = _pinned(path, interpreter(path, search_path))
        return pinned._replace(as_hashed=not receiver.sha256 or _sha256(path) == receiver.sha256)
    except OSError as error:
        raise PolicyError(f"secret {delivery.name}: cannot read {path}: {error.strerror}") from None


def client() -> Pinned | None:
    """Return the ``enforcer`` command, which fetches on behalf of its caller."""
    for path in (os.path.abspath(sys.argv[0]), f"{paths.parent(sys.executable)}/enforcer"):
        if os.path.isfile(path) and not path.endswith(".py"):
            return _pinned(path, [sys.executable])  # which a launcher with a long first line execs
    return None


def client_files() -> list[str]:
    """Return what the sandbox must be able to read, to run ``enforcer secret fetch``."""
    code = [sys.executable, f"{sys.base_prefix}/{sys.platlibdir}", f"{sys.prefix}/pyvenv.cfg", dirs.PACKAGE]
    code += [entry for entry in sys.path if entry.endswith("-packages")]
    return [*code, *([found.path] if (found := client()) else [])]


def _pinned(path: str, interpreters: list[str]) -> Pinned:
    return Pinned(
        path, stamp(os.stat(path)), tuple(stamp(os.stat(program)) for program in filter(os.path.isfile, interpreters))
    )


def _sha256(path: str) -> str:
    import hashlib

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
