"""The broker's record of what the run has made, in a memory file that the masker reads too.

Invariants: each process holds the lock while it looks and acts, so the masker never masks a file that is about to be
entered here. A recorded file is held open, so its inode number cannot pass to a file of the host's.
The writer is inside the sandbox and the readers are not, so the record is a line of JSON whose shape is checked.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from enforcer.core.base.errors import EnforcerError
from enforcer.core.linux import shapes
from enforcer.core.plan.files.exemptions import Checkout, Exemptions

_MAX_FILES = 256  # each takes one of the broker's descriptors

_MAX_BYTES = 64 << 20
_RECORD = {"record": ([(str, (bool, [str], str))], [(int, int)])}  # the checkouts, and the files' identities

Identity = tuple[int, int]


class CreatedFiles:
    """The checkouts and the files with hidden names that the run has made."""

    def __init__(self, fd: int) -> None:
        self.exemptions = Exemptions(self._is_own)
        self.expected: set[str] = set()  # hidden names that the call being served is about to fill
        self._fd = fd
        self._files: dict[Identity, int] = {}  # each is held open, so that the host's next file cannot get its number
        self._loaded = b""

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the lock, with the latest record loaded."""
        with self._locked():
            size = min(os.fstat(self._fd).st_size, _MAX_BYTES)
            if (content := os.pread(self._fd, size, 0).partition(b"\n")[0]) != self._loaded:
                try:
                    checkouts, files = shapes.decode(content, _RECORD)[1]
                except ValueError as error:
                    raise EnforcerError(f"the broker's record of new files is malformed ({error})") from None
                self._files = dict.fromkeys(files, -1)
                self.exemptions.set(
                    (root, Checkout(fresh, tuple(hooks), main)) for root, (fresh, hooks, main) in checkouts
                )
                self._loaded = content
            yield

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock, and store the record at the end."""
        with self._locked():
            try:
                yield
            finally:
                self.expected.clear()
                record = (list(self.exemptions.checkouts.items()), list(self._files))
                os.pwrite(self._fd, shapes.encode(("record", record)) + b"\n", 0)  # a longer record's tail may stay

    def has_room(self) -> bool:
        """Forget the files that have been deleted, and return whether another can be recorded."""
        for identity in [identity for identity, fd in self._files.items() if not os.fstat(fd).st_nlink]:
            os.close(self._files.pop(identity))
        return len(self._files) + len(self.expected) < _MAX_FILES

    def enter(self, pinned: int) -> None:
        """Record the file behind a descriptor as the run's own."""
        status = os.fstat(pinned)
        if not self.holds(status):
            self._files[status.st_dev, status.st_ino] = os.dup(pinned)

    def holds(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) in self._files

    def _is_own(self, path: str) -> bool:
        try:
            return self.holds(os.lstat(path))
        except OSError:
            return path in self.expected

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)
