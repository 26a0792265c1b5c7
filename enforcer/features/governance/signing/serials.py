"""Remember the highest serial that has run of each signed file, so that an older version is refused.

- Two signatures are of the same policy if they carry the same name, or are used at the same path.
- A record is an empty file whose name says everything, so runs need no lock, and none lowers what another recorded.
- Root's records bind every user. No sandbox can change any record.
- A record counts only while its key is trusted, so removing a stolen key also undoes the serials that it signed.
- Records that cannot be read stop the run.
"""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from enforcer.core.base.errors import PolicyError
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.startup.digest import sha256_hex
from enforcer.core.state import dirs

MAX_SERIAL = 2**53 - 1  # which every reader of JSON keeps exact


class Signed(NamedTuple):
    """What a verified signature says."""

    key_id: str
    name: str  # empty in format 1
    serial: int  # 0 in format 1
    digest: str  # of the file


class Record(NamedTuple):
    """A version that has run."""

    serial: int
    key_id: str
    digest: str


class Serials:
    """The records that bind one user, and the signatures that this process has accepted."""

    def __init__(self, run_context: RunContext) -> None:
        self.accepted: dict[str, Signed] = {}  # by path
        self._shared = os.geteuid() == 0
        self._own = dirs.SYSTEM_SERIALS if self._shared else f"{run_context.dirs.state}/{dirs.SERIALS}"
        self._read = {self._own, dirs.SYSTEM_SERIALS}
        if not self._shared:  # setting XDG_STATE_HOME forgets nothing
            self._read.add(f"{dirs.user_dirs(run_context.account.home, {}).state}/{dirs.SERIALS}")

    def newer(self, path: str, signed: Signed, trusted: Collection[str]) -> Record | None:
        """Return the record that supersedes a signature, if any. The same bytes signed earlier are no step back."""
        newest = max((record for record in self.records(path, signed.name) if record.key_id in trusted), default=None)
        return newest if newest and newest.serial > signed.serial and newest.digest != signed.digest else None

    def records(self, path: str, name: str) -> Iterator[Record]:
        for directory in self._read:
            for identity in _identities(path, name):
                yield from _records_in(f"{directory}/{identity}")

    def remember(self, versions: Mapping[str, Signed]) -> None:
        """Record that these versions, by path, have run."""
        for path, signed in versions.items():
            for identity in _identities(path, signed.name) if signed.serial else ():
                try:
                    self._add(f"{self._own}/{identity}", Record(signed.serial, signed.key_id, signed.digest))
                except OSError as error:
                    raise PolicyError(f"cannot record the serial of {path} in {self._own}: {error.strerror}") from None

    def _add(self, directory: str, new: Record) -> None:
        same_key = [record for record in _records_in(directory) if record.key_id == new.key_id]
        if any(record >= new for record in same_key):
            return
        mask = os.umask(0o022 if self._shared else 0o077)
        try:
            os.makedirs(directory, exist_ok=True)
            os.close(os.open(_file(directory, new), os.O_WRONLY | os.O_CREAT, 0o644))
        finally:
            os.umask(mask)
        for record in same_key:
            with contextlib.suppress(FileNotFoundError):  # another run has done it
                os.unlink(_file(directory, record))


def _identities(path: str, name: str) -> list[str]:
    keys = [f"path {os.path.abspath(path)}", *([f"name {name}"] if name else [])]
    return [sha256_hex(key.encode(errors="surrogateescape"))[:32] for key in keys]


def _file(directory: str, record: Record) -> str:
    return f"{directory}/{record.serial}.{record.key_id}.{record.digest}"


def _records_in(directory: str) -> list[Record]:
    try:
        names = os.listdir(directory)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise PolicyError(f"cannot read the serials that have run, in {directory}: {error.strerror}") from None
    fields = (name.split(".") for name in names)
    return [Record(int(found[0]), *found[1:]) for found in fields if len(found) == 3 and found[0].isdecimal()]
