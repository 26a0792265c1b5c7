"""A file that holds the bytecode of many modules, which loads in half the time of their own files.

Modules are kept in groups, each of which is what one import loaded, so a launch unpacks only what it uses.

Invariants: a bundle is used whole or not at all. It is dropped if it is damaged, or if any of its sources has changed.
"""

import marshal
import os
from binascii import crc32

TYPE_CHECKING = False  # this module precedes ``light``
if TYPE_CHECKING:
    from types import CodeType

Stamp = tuple[int, int, int]
Compiled = tuple[str, "CodeType"]  # a module's source file, and its code
Group = dict[str, Compiled]  # by name, with each module after those that it imports

_WORD = 4


def stamp(status: os.stat_result) -> Stamp:
    """Return what changes with a file's content. No program can set the time of change back."""
    return status.st_ino, status.st_size, status.st_ctime_ns


class Bundle:
    """The groups of one file, all in memory, with those that have been added since."""

    def __init__(self, path: str, depends_on: list[str]) -> None:
        """Start an empty bundle. It goes stale with the files in ``depends_on`` too, though it does not hold them."""
        self.path = path
        self.has_grown = False
        self._stamps = {source: stamp(os.stat(source)) for source in depends_on}
        self._numbers: dict[str, int] = {}  # of each module's group
        self._groups: list[bytes | Group] = []

    @classmethod
    def read(cls, path: str, fd: int) -> "Bundle":
        """Return the bundle in an open file. Raise ValueError or OSError if it is damaged or stale."""
        bundle, left = cls(path, []), os.fstat(fd).st_size
        bytes(left)  # once glibc has freed a block this large it takes the records from the heap, and reuses them
        records = []
        while left > 0:
            records.append(_read_record(fd, left))
            left -= 2 * _WORD + len(records[-1])
        index, *groups = records
        bundle._stamps, bundle._numbers, count = marshal.loads(index)
        if count != len(groups) or any(stamp(os.stat(file)) != known for file, known in bundle._stamps.items()):
            raise ValueError("the bundle is stale")
        bundle._groups += groups
        return bundle

    def packed(self) -> bytes:
        """Return the content of the bundle's file."""
        index = marshal.dumps((self._stamps, self._numbers, len(self._groups)))
        groups = (group if isinstance(group, bytes) else marshal.dumps(group) for group in self._groups)
        return b"".join(_word(len(record)) + _word(crc32(record)) + record for record in (index, *groups))

    def __contains__(self, name: str) -> bool:
        return name in self._numbers

    def group_of(self, name: str) -> Group:
        group = self._groups[number := self._numbers[name]]
        if isinstance(group, bytes):
            self._groups[number] = unpacked = marshal.loads(group)
            return unpacked  # type: ignore[no-any-return]
        return group

    def add(self, group: Group, stamps: dict[str, Stamp]) -> None:
        """Add a group. ``stamps`` are those of its sources, from before their code was read."""
        self._stamps |= stamps
        self._numbers |= dict.fromkeys(group, len(self._groups))
        self._groups.append(group)
        self.has_grown = True


def _word(number: int) -> bytes:
    return number.to_bytes(_WORD, "little")


def _read_record(fd: int, limit: int) -> bytes:
    header = os.read(fd, 2 * _WORD)
    record = os.read(fd, min(int.from_bytes(header[:_WORD], "little"), limit))
    if header != _word(len(record)) + _word(crc32(record)):
        raise ValueError("the bundle is damaged")
    return record
