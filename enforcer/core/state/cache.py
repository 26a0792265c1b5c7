"""Costly artefacts, built once and kept under a key of everything they were made from.

The cache only saves time: an entry that is missing, damaged, or open to another user is built again.
"""

import contextlib
import marshal
import os
import sys
from collections.abc import Callable, Collection

from enforcer import __version__
from enforcer.core.base import safe_fs
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.startup.digest import sha256_hex
from enforcer.core.startup.light import Any, TypeVar
from enforcer.core.state.dirs import PACKAGE, check_private

T = TypeVar("T")

_FORMAT = 1
_DIGEST_LENGTH = 64
_MAX_ENTRIES = 256


def stamp(*files: str) -> tuple[tuple[int, int, int], ...]:
    """Return a part of a cache key that changes when any of these files of the package does."""
    found = (os.stat(os.path.join(PACKAGE, file)) for file in files)
    return tuple((status.st_ino, status.st_size, status.st_mtime_ns) for status in found)


def fingerprint(artefact: object) -> str:
    return sha256_hex(ascii(artefact).encode())


class Cache:
    """A directory of marshalled artefacts, each found by its kind and inputs."""

    def __init__(self, directory: str, distrusted: Collection[str] = ()) -> None:
        """Use a directory. ``get`` builds the ``distrusted`` kinds every time, unless given their fingerprint."""
        self._directory = directory
        self._distrusted = distrusted

    def get(self, kind: str, inputs: object, build: Callable[[], T], known: str = "") -> T:
        """Return the cached artefact, or build and keep it.

        ``known`` is the expected ``fingerprint``, for an artefact that is the same everywhere.
        """
        trusted = kind not in self._distrusted
        if not (trusted or known):
            return build()
        with contextlib.suppress(OSError, ValueError):
            found: T = marshal.loads(self._read(_name(kind, inputs)))
            if trusted or fingerprint(found) == known:
                return found
        return self.put(kind, inputs, build())

    def find(self, kind: str, inputs: object) -> Any:
        """Return a cached artefact, or None if there is no such entry."""
        with contextlib.suppress(OSError, ValueError):
            return marshal.loads(self._read(_name(kind, inputs)))
        return None

    def put(self, kind: str, inputs: object, artefact: T) -> T:
        with contextlib.suppress(OSError, ValueError):  # the latter if it cannot be marshalled
            self._write(_name(kind, inputs), marshal.dumps(artefact))  # type: ignore[arg-type]
        return artefact

    def _read(self, name: str) -> bytes:
        with open(f"{self._directory}/{name}", "rb", buffering=0, opener=safe_fs.open_file) as file:
            check_private(os.stat(self._directory))
            check_private(os.fstat(file.fileno()))
            data = file.readall() or b""
        body = data[_DIGEST_LENGTH:]
        if data[:_DIGEST_LENGTH] != _seal(name, body):
            raise ValueError(name)
        return body

    def _write(self, name: str, body: bytes) -> None:
        os.makedirs(self._directory, 0o700, exist_ok=True)
        check_private(os.stat(self._directory))
        entries = sorted(os.scandir(self._directory), key=lambda entry: entry.stat().st_mtime)
        for oldest in entries[:-_MAX_ENTRIES]:
            os.unlink(oldest)
        replace_file(f"{self._directory}/{name}", _seal(name, body) + body, 0o600)


def _name(kind: str, inputs: object) -> str:
    key = ascii((_FORMAT, __version__, sys.hexversion, os.uname().machine, inputs))
    return f"{kind}-{sha256_hex(key.encode())[:32]}"


def _seal(name: str, body: bytes) -> bytes:
    return sha256_hex(name.encode() + body).encode()
