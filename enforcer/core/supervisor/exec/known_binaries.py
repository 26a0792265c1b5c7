"""Recognise a file as one of the host's programs, under whatever name it has been linked or copied."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from enforcer.core.base import paths, safe_fs
from enforcer.core.supervisor.loop import Task

# One file that is many programs, chosen by argv[0] or, under its own name, by argv[1].
MULTI_CALL = ("busybox", "toybox", "coreutils")
# Other files that act on the name they were started by. Denying one such name must not deny them all.
_DISPATCHERS = (*MULTI_CALL, "git", "snap", "ccache", "sccache", "rustup", "mise", "volta-shim", "kmod", "systemctl")
_LOADERS: tuple[str, ...] = ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1")
_LOADERS += ("/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CHUNK = 1 << 18

LOADER, APPLETS, WATCHED = "loader", "applets", "watched"


class Known(NamedTuple):
    """A program of the host's, and the reason to recognise it."""

    role: str
    path: str  # where it was found
    resolved: str
    status: os.stat_result


class Digests:
    """SHA-256 of files, a chunk per turn of the loop."""

    def __init__(self, started_ns: int) -> None:
        self._started_ns = started_ns
        self._known: dict[tuple[int, ...], str] = {}

    def of(self, status: os.stat_result, open_file: Callable[[], int]) -> Task[str]:
        key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        if key in self._known:
            return self._known[key]
        import hashlib

        digest = hashlib.sha256()
        with open(open_file(), "rb", buffering=0) as file:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
                yield None
        # A file that the run wrote can change again within one tick of its timestamp.
        if status.st_ctime_ns < self._started_ns:
            self._known[key] = digest.hexdigest()
        return digest.hexdigest()


class KnownBinaries:
    """The host's loaders, multi-call binaries and programs that rules watch, as found before the command starts."""

    def __init__(self, watched: Iterable[str], search_path: str, digests: Digests, since_ns: int = 0) -> None:
        """Find the programs. Whatever has changed since ``since_ns`` may be the sandbox's, and is left out."""
        self._digests = digests
        self._since_ns = since_ns
        self._by_size: dict[int, list[Known]] = {}
        wanted = set(watched)
        directories = dict.fromkeys(f"{search_path}:{_SYSTEM_PATH}".split(":"))
        for path in _LOADERS:
            self._add(LOADER, path)
        for path in (*_installed(directories, wanted.union(MULTI_CALL)), *(name for name in wanted if "/" in name)):
            if paths.base(path) in MULTI_CALL:
                self._add(APPLETS, path)
            if path in wanted or paths.base(path) in wanted:
                self._add(WATCHED, path)

    def _add(self, role: str, path: str) -> None:
        resolved = paths.resolve(path)
        if role == WATCHED and paths.base(resolved) in _DISPATCHERS and paths.base(resolved) != paths.base(path):
            return
        if os.path.isfile(resolved) and not (self._since_ns and paths.changed_since(path, self._since_ns)):
            status = os.stat(resolved)
            self._by_size.setdefault(status.st_size, []).append(Known(role, path, resolved, status))

    def of(self, status: os.stat_result, open_file: Callable[[], int]) -> Task[list[Known]]:
        """Return the known programs that a file is, or has the same bytes as."""
        same = []
        for known in self._by_size.get(status.st_size, ()):
            if not os.path.samestat(status, known.status):
                try:
                    theirs = yield from self._digests.of(known.status, _opener(known.resolved))
                except OSError:
                    continue  # what cannot be read cannot have been copied
                if theirs != (yield from self._digests.of(status, open_file)):
                    continue
            same.append(known)
        return same


def _opener(path: str) -> Callable[[], int]:
    return lambda: safe_fs.open_file(path)


def _installed(directories: Iterable[str], names: set[str]) -> Iterator[str]:
    for directory in directories:
        if directory.startswith("/") and os.access(directory, os.R_OK | os.X_OK) and os.path.isdir(directory):
            for name in names if len(names) < 50 else names.intersection(os.listdir(directory)):
                if "/" not in name and os.access(path := paths.child(directory.rstrip("/") or "/", name), os.F_OK):
                    yield path
