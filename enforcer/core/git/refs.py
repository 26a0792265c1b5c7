"""Resolve a ref from loose files, packed-refs or reftables, without running git.

Invariants: the repository is hostile. Sizes and chains are bounded, and a ref that is damaged resolves to nothing.
"""

import os
from collections.abc import Iterator

from enforcer.core.git.objects import read_file
from enforcer.core.git.repository import Repository
from enforcer.core.git.unpack import varint

_MAX_CHAIN = 5
_MAX_LOOSE = 1 << 16
_MAX_TABLE = 1 << 26
_MAX_TABLES = 64
_MAX_RECORDS = 1 << 18
_MAX_NAME = 4096
_SYMBOLIC = b"ref: "
_SYMBOLIC_RECORD = 3


def resolve(repository: Repository, name: bytes) -> bytes:
    """Return the id of the object that a ref names, or nothing."""
    try:
        for _ in range(_MAX_CHAIN):
            value = _value(repository.common_dir if name.startswith(b"refs/") else repository.git_dir, name)
            if not value.startswith(_SYMBOLIC):
                return bytes.fromhex(value.decode()) if len(value) in (40, 64) else b""
            name = value.removeprefix(_SYMBOLIC)
            if not name.startswith(b"refs/") or b".." in name:
                break
    except (OSError, ValueError, IndexError):
        pass
    return b""


def _value(directory: str, name: bytes) -> bytes:
    """Return a ref's value as a loose ref spells it."""
    if name != b"MERGE_HEAD" and (tables := read_file(f"{directory}/reftable/tables.list", _MAX_LOOSE).split()):
        return _in_tables([f"{directory}/reftable/{os.fsdecode(table)}" for table in tables[-_MAX_TABLES:]], name)
    if loose := read_file(f"{directory}/{os.fsdecode(name)}", _MAX_LOOSE):
        return loose.partition(b"\n")[0].strip()
    if not name.startswith(b"refs/"):
        return b""
    before, found, _ = read_file(f"{directory}/packed-refs", _MAX_TABLE).partition(b" %s\n" % name)
    return before.rpartition(b"\n")[2] if found else b""


def _in_tables(tables: list[str], name: bytes) -> bytes:
    records, size = _MAX_RECORDS, _MAX_TABLE
    for path in reversed(tables):  # the newest first
        table = read_file(path, size)
        size -= len(table)
        for found, value in _records(table):
            if found == name:
                return value
            if (records := records - 1) < 0:
                return b""
            if found > name:
                break
    return b""


def _records(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the names and values of a reftable's refs, in order. A deleted ref has an empty value."""
    header = 24 if table[4] == 1 else 28
    width = 32 if table[24:header] == b"s256" else 20
    block_size, block, at = int.from_bytes(table[5:8]), 0, header
    while table[at : at + 1] == b"r":
        end = block + int.from_bytes(table[at + 1 : at + 4])
        restarts = end - 2 - 3 * int.from_bytes(table[end - 2 : end])
        name, at = b"", at + 4
        if restarts <= at:
            raise ValueError("an empty block")
        while at < restarts:
            shared, at = varint(table, at)
            length_and_kind, at = varint(table, at)
            length, kind = divmod(length_and_kind, 8)
            name = (name[:shared] + table[at : at + length])[:_MAX_NAME]
            at = varint(table, at + length)[1]  # its update index
            if kind == _SYMBOLIC_RECORD:
                length, at = varint(table, at)
                value, at = _SYMBOLIC + table[at : at + length], at + length
            else:  # no id, one, or one and the id that it peels to
                value, at = table[at : at + width].hex().encode() if kind else b"", at + kind * width
            yield name, value
        block = at = max(end, block + block_size) if table[end : end + 1] == b"\0" else end
