"""Guard /dev/shm and /dev/pts where there is no mount namespace to give the run its own.

Invariants: the sandbox shares them with the host, and may use only the entries that it made, besides /dev/pts/ptmx.
"""

import contextlib
import fcntl
import os
import struct

from enforcer.core.base import paths, safe_fs
from enforcer.core.broker.resolver import ResolvedPath
from enforcer.core.plan.files.view import SHARED_MEMORY, TERMINALS_DIRECTORY
from enforcer.core.policy.verdict import DENY, Verdict

_TIOCGPTN = 0x80045430


class SharedDev:
    """The entries that the run has made in the directories that it shares with the host."""

    RULE = "<shared>"

    def __init__(self, directories: tuple[str, ...]) -> None:
        self._directories = directories
        self._made: dict[str, int] = {}  # each entry's inode
        # A terminal's name and inode number are given out again, so its node is held: that is unlinked when it ends.
        self._terminals: dict[str, int] = {}

    def denial(self, resolved: ResolvedPath) -> Verdict | None:
        if (entry := self._entry(resolved.path)) is None or not os.path.lexists(entry) or self._is_ours(entry):
            return None
        return Verdict(DENY, self.RULE, f"{entry} belongs to a program outside the sandbox")

    def note_made(self, path: str) -> None:
        if self._directories and path == self._entry(path) and paths.within(path, SHARED_MEMORY):
            with contextlib.suppress(OSError):
                self._made[path] = os.lstat(path).st_ino

    def note_opened(self, resolved: ResolvedPath, fd: int) -> None:
        if self._directories and resolved.path in ("/dev/ptmx", "/dev/pts/ptmx"):
            (number,) = struct.unpack("I", fcntl.ioctl(fd, _TIOCGPTN, bytes(4)))
            path = f"{TERMINALS_DIRECTORY}/{number}"
            if path in self._terminals:
                os.close(self._terminals.pop(path))
            self._terminals[path] = safe_fs.pin(path)

    def leftovers(self) -> list[str]:
        """Return the run's entries in /dev/shm that still exist."""
        return [path for path in self._made if self._is_ours(path)]

    def _entry(self, path: str) -> str | None:
        for directory in self._directories:
            if path.startswith(directory + "/") and path != "/dev/pts/ptmx":
                return f"{directory}/{path[len(directory) + 1 :].partition('/')[0]}"
        return None

    def _is_ours(self, entry: str) -> bool:
        if entry in self._terminals:
            return os.fstat(self._terminals[entry]).st_nlink > 0
        try:
            return self._made.get(entry) == os.lstat(entry).st_ino
        except OSError:
            return False
