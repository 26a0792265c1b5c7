"""Every file that an exec turns into running code, and ``only_existing_programs``."""

import os
import struct
from collections.abc import Iterator

from enforcer.core.base import paths
from enforcer.core.policy.exec.request import ExecRequest
from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.core.supervisor.exec.programs import interpreter_line, loaded_by
from enforcer.core.supervisor.intercept.path_lookup import Found, Lookup

RULE = "meta.only_existing_programs"
LOADER_NAMES = ("ld-linux", "ld-musl", "ld-2.", "ld.so")

_MAX_FILES = 16
_PT_INTERP = 3
# By ELF class: the header's e_phoff and e_phnum, and a program header's p_type, p_offset and p_filesz.
_LAYOUTS = {1: ("<28xI12xH", "<II8xI12x"), 2: ("<32xQ16xH", "<I4xQ16xQ16x")}


def exec_files(lookup: Lookup, found: Found, argv: list[str]) -> Iterator[Found]:
    """Yield the file, each ``#!`` interpreter, the program that a loader is given, and the loader that it names."""
    for _ in range(_MAX_FILES):
        yield found
        if line := interpreter_line(lookup, found):
            found, argv = lookup.find(line[0]), [*line, found.resolved, *argv[1:]]
        elif paths.base(found.resolved).startswith(LOADER_NAMES) and (loaded := loaded_by(argv)):
            found, argv = lookup.find(loaded[0]), loaded[1]
        else:
            if loader := _loader(lookup, found):
                yield lookup.find(loader)
            return


def is_new(found: Found, started_ns: int) -> bool:
    """Return whether a file was made or changed during the run, or has no name.

    No call sets a file's ctime back, and writing, linking or renaming it sets it to now.
    """
    return found.status.st_ctime_ns >= started_ns or found.handle != found.resolved


def newness_denial(
    lookup: Lookup, found: Found, argv: list[str], request: ExecRequest, started_ns: int
) -> Verdict | None:
    """Return the denial if an exec loads a new file. The request knows a loader by its bytes, under any name."""
    new = [program.resolved for program in (request.program, *request.interpreters) if not program.established]
    new = new or [file.resolved for file in exec_files(lookup, found, argv) if is_new(file, started_ns)]
    return refusal(new[0]) if new else None


def refusal(path: str) -> Verdict:
    remedy = "make it before the run, or remove only_existing_programs"
    return Verdict(DENY, RULE, f"{path} was made or changed after the run began", remedy)


def _loader(lookup: Lookup, found: Found) -> str:
    try:
        fd = lookup.open(found)
    except PermissionError:  # it can only be executed, and is not the user's
        return ""
    try:
        head = os.pread(fd, 64, 0)
        if len(head) < 64 or not head.startswith(b"\x7fELF") or head[4] not in _LAYOUTS:
            return ""
        header, entry = map(struct.Struct, _LAYOUTS[head[4]])
        start, count = header.unpack_from(head)
        table = os.pread(fd, entry.size * count, start)
        for kind, offset, size in entry.iter_unpack(table[: len(table) - len(table) % entry.size]):
            if kind == _PT_INTERP:
                return os.fsdecode(os.pread(fd, min(size, 4096), offset).partition(b"\0")[0])
    except OverflowError:  # the kernel refuses such a file too
        pass
    finally:
        os.close(fd)
    return ""
