"""The objects that a run could have committed by their ids, written down outside the sandbox's reach.

A run can commit an object that it cannot read, since the index and the objects directory give the id away. It can also
leave a commit that only comes into force later. So nothing about a repository at the end of a run removes a doubt.

Invariant: a doubt ends in one way. The user had staged the file before the run, and commits it after the run.
"""

import contextlib
import os
from collections.abc import Callable, Collection
from functools import cached_property

from enforcer.core.base.atomic_write import replace_file
from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.safe_fs import read_regular
from enforcer.core.startup.digest import sha256_hex
from enforcer.core.startup.light import NamedTuple

COMMITTED, STAGED, STASHED, STORED = "committed", "staged", "stashed", "stored"

_VERSION = "1"
_MAX_RECORD = 1 << 28
_HEX = "0123456789abcdef"
# A record's name starts with the pid of its run, or afterwards with one of these.
_FINAL, _AWAITED = "0", "awaited"


class Doubt(NamedTuple):
    """That a run could learn the id of a hidden file's content."""

    kind: str  # how git had it: COMMITTED by the user, STAGED, STASHED with no file on disk, or otherwise STORED
    object_id: str
    path: str


class Doubts:
    """The directory of doubts."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def begin(self, doubts: Collection[Doubt]) -> None:
        """Write doubts down as a run starts."""
        self._write(_FINAL, [doubt for doubt in doubts if doubt.kind != STAGED])
        self._write(str(os.getpid()), [doubt for doubt in doubts if doubt.kind == STAGED])

    def settle(self, is_committed: Callable[[Doubt], bool]) -> None:
        """Turn the doubts of this process and of dead ones into final ones, or ones that await the user's commit."""
        for name in self._names():
            pid = name.partition("-")[0]
            if pid not in (_FINAL, _AWAITED) and (pid == str(os.getpid()) or not os.path.exists(f"/proc/{pid}")):
                with contextlib.suppress(OSError, EnforcerError):  # the doubts then stay as they are
                    for doubt in self._read(name):
                        self._write(_FINAL if is_committed(doubt) else _AWAITED, [doubt])
                    os.unlink(f"{self.directory}/{name}")

    def concern(self, object_id: str, path: str) -> bool:
        """Whether a run may be the one that committed an object at a path."""
        return any((doubt.kind, doubt.path) != (COMMITTED, path) for doubt in self._by_id.get(object_id, {}).values())

    def end(self, object_id: str, path: str, committed_since: Callable[[int], bool]) -> None:
        """End the doubts about an object, if they all await a commit at this path, and that has come since."""
        records = self._by_id.get(object_id, {})
        if not records or any(not name.startswith(_AWAITED) or doubt.path != path for name, doubt in records.items()):
            return
        with contextlib.suppress(OSError):
            if committed_since(max(os.stat(f"{self.directory}/{name}").st_mtime_ns for name in records)):
                del self._by_id[object_id]
                for name in records:
                    os.unlink(f"{self.directory}/{name}")

    @property
    def stashed(self) -> set[Doubt]:
        return {doubt for records in self._by_id.values() for doubt in records.values() if doubt.kind == STASHED}

    @cached_property
    def _by_id(self) -> dict[str, dict[str, Doubt]]:
        found: dict[str, dict[str, Doubt]] = {}
        for name in self._names():
            for doubt in self._read(name):
                found.setdefault(doubt.object_id, {})[name] = doubt
        return found

    def _names(self) -> list[str]:
        try:
            names = os.listdir(self.directory)
        except OSError:
            return []
        return [name for name in names if name.partition("-")[0].isdigit() or name.startswith(_AWAITED)]

    def _read(self, name: str) -> list[Doubt]:
        version, *fields = os.fsdecode(read_regular(f"{self.directory}/{name}", _MAX_RECORD)).split("\0")
        doubts = map(Doubt, fields[::3], fields[1::3], fields[2::3]) if version == _VERSION else ()
        return [doubt for doubt in doubts if len(doubt.object_id) in (40, 64) and not doubt.object_id.strip(_HEX)]

    def _write(self, owner: str, doubts: Collection[Doubt]) -> None:
        if not doubts:
            return
        record = os.fsencode("\0".join((_VERSION, *(field for doubt in sorted(doubts) for field in doubt))))
        try:
            os.makedirs(self.directory, 0o700, exist_ok=True)
            replace_file(f"{self.directory}/{owner}-{sha256_hex(record)[:16]}", record, 0o600)
        except OSError as error:
            raise EnforcerError(f"cannot write to {self.directory}: {error.strerror}") from None
