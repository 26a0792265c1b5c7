"""Work out which program an exec really starts, and every name that it goes by."""

import os
import stat
import time
from collections.abc import Sequence

from enforcer import paths
from enforcer.linux import procfs
from enforcer.policy.exec_judge import ExecJudge
from enforcer.policy.exec_request import ExecRequest, Lineage, NoLineage, Process, Program
from enforcer.supervisor.likeness import APPLETS, LOADER, MULTI_CALL, WATCHED, Digests, Known, Likenesses
from enforcer.supervisor.lookup import Found, Lookup
from enforcer.supervisor.loop import Task

_CLOCK_REALTIME_COARSE = 5  # the clock that file times come from
_MAX_INTERPRETERS = 5  # the kernel's own limit on nested #! lines
_MAX_REMEMBERED = 4096
_LOADER_OPTIONS_WITH_VALUE = frozenset(
    (
        *("--library-path", "--inhibit-rpath", "--audit", "--preload", "--argv0"),
        *("--glibc-hwcaps-prepend", "--glibc-hwcaps-mask"),
    )
)


class Identifier:
    def __init__(self, judge: ExecJudge, search_path: str, uid: int, init: int = 0) -> None:
        self._started_ns = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
        self._digests = Digests(self._started_ns)
        self._likenesses = Likenesses(judge.watched, search_path, self._digests)
        self._hashing = "exe_sha256" in judge.keys
        self._uid = uid
        self._init = init
        self._started_as: dict[tuple[int, int], Program] = {}

    def request(self, lookup: Lookup, found: Found, argv: list[str], caller: int = 0) -> Task[ExecRequest]:
        """``caller`` is the process that asked, if it belongs to the run."""
        digests: dict[str, str] = {}
        program, found = yield from self._program(lookup, found, argv, digests)
        if caller and (earlier := self._started_as.get(found.identity)) and _runs(caller, found):
            program = _keeping_names(program, earlier, named=bool(found.asked or found.aliases))
        interpreters: list[Program] = []
        while len(interpreters) < _MAX_INTERPRETERS and (line := _interpreter_line(lookup, found)):
            arguments = [*line, found.resolved, *(interpreters[-1] if interpreters else program).argv[1:]]
            interpreter, found = yield from self._program(lookup, lookup.find(line[0]), arguments, digests)
            interpreters.append(interpreter)
        lineage: Lineage = _Ancestry(caller, self._init, self._started_as) if caller else NoLineage()
        return ExecRequest(program, tuple(interpreters), lookup.cwd, self._uid, lineage, digests)

    def remember(self, found: Found, program: Program) -> None:
        """Note the names that a file was started under, for when it is a parent or starts itself again."""
        if program.resolved == found.resolved and paths.base(found.resolved) not in MULTI_CALL:
            if len(self._started_as) >= _MAX_REMEMBERED:
                del self._started_as[next(iter(self._started_as))]
            earlier = self._started_as.pop(found.identity, None)
            if earlier and earlier.resolved == program.resolved:
                program = _keeping_names(program, earlier, named=True)
            self._started_as[found.identity] = program._replace(argv=program.argv[:1], names=program.names[:32])

    def _program(
        self, lookup: Lookup, found: Found, argv: list[str], digests: dict[str, str]
    ) -> Task[tuple[Program, Found]]:
        if not stat.S_ISREG(found.status.st_mode):
            raise OSError(0, f"{found.resolved} is not a regular file")
        same = yield from self._likenesses.of(found.status, lambda: lookup.open(found))
        roles = {known.role for known in same}
        if LOADER in roles and (rest := _loaded_by(argv)):
            return (yield from self._program(lookup, lookup.find(rest[0]), rest, digests))
        if self._hashing:
            digests[found.resolved] = yield from self._digests.of(found.status, lambda: lookup.open(found))
        names = tuple(dict.fromkeys(filter(None, (found.asked, *found.aliases, found.resolved))))
        established = self._established(lookup, found)
        likenesses = tuple(known.path for known in same if known.role == WATCHED and not _sibling(known, established))
        program = Program(names, established, found.resolved, [paths.base(names[0]), *argv[1:]], likenesses)
        if APPLETS in roles or paths.base(found.resolved) in MULTI_CALL:
            program = _as_applet(program, argv)
        return program, found

    def _established(self, lookup: Lookup, found: Found) -> tuple[str, ...]:
        """A link counts only if everything after it is old too, or the run could have changed where it leads."""
        if found.status.st_ctime_ns >= self._started_ns or found.handle != found.resolved:
            return ()
        names = [found.resolved]
        for link in reversed(found.aliases):
            if lookup.changed_at(link) >= self._started_ns:
                break
            names.insert(0, link)
        return tuple(names)


def _runs(pid: int, found: Found) -> bool:
    return os.path.samestat(os.stat(f"/proc/{pid}/exe"), found.status)


def _keeping_names(program: Program, earlier: Program, named: bool) -> Program:
    return program._replace(
        names=tuple(dict.fromkeys(program.names + earlier.names)),
        established=tuple(dict.fromkeys(program.established + earlier.established)),
        argv=program.argv if named else [earlier.argv[0], *program.argv[1:]],
    )


def _sibling(known: Known, established: tuple[str, ...]) -> bool:
    """Version managers install one shim under many names, side by side. Those are different programs."""
    return (
        bool(established)
        and paths.parent(established[-1]) == paths.parent(known.resolved)
        and not paths.base(established[-1]).startswith((paths.base(known.path), paths.base(known.resolved)))
    )


def _loaded_by(argv: list[str]) -> list[str]:
    """The command in ``ld.so [OPTION...] PROGRAM [ARG...]``."""
    index = 1
    while index < len(argv) and argv[index].startswith("--"):
        index += 2 if argv[index] in _LOADER_OPTIONS_WITH_VALUE else 1
    if index < len(argv) and "/" not in argv[index]:
        raise OSError(0, "the loader would search the library path for its program; give it a path")
    return argv[index:]


def _as_applet(program: Program, argv: list[str]) -> Program:
    """A multi-call binary does what argv[0] says, whichever link led to it."""
    while len(argv) > 1 and paths.base(argv[0]).lstrip("-").startswith(MULTI_CALL):
        argv = [argv[1].removeprefix("--coreutils-prog="), *argv[2:]]
    applet = paths.base(argv[0]).lstrip("-") if argv else ""

    def fitting(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if paths.base(name) in (applet, *MULTI_CALL))

    own = (paths.child(paths.parent(program.resolved), applet),)
    return program._replace(
        names=fitting(program.names) + own,
        established=fitting(program.established) + own * bool(program.established),
        likenesses=fitting(program.likenesses),
        argv=[applet, *argv[1:]],
    )


def _interpreter_line(lookup: Lookup, found: Found) -> list[str]:
    """A script's interpreter and its one optional argument."""
    try:
        fd = lookup.open(found)
    except PermissionError:
        if found.status.st_uid == os.geteuid():  # the kernel reads the #! line whatever the mode
            raise
        return []
    try:
        head = os.read(fd, 256)
    finally:
        os.close(fd)
    if not head.startswith(b"#!"):
        return []
    line = head[2:].partition(b"\n")[0].partition(b"\0")[0].replace(b"\t", b" ").strip(b" ")
    return [os.fsdecode(word.strip(b" ")) for word in line.split(b" ", 1) if word]


class _Ancestry:
    def __init__(self, caller: int, init: int, started_as: dict[tuple[int, int], Program]) -> None:
        self._next = caller
        self._init = init
        self._started_as = started_as
        self._seen: list[Process] = []

    def parents(self) -> Sequence[Process]:
        while len(self._seen) < 2 and self._climb():
            pass
        return self._seen[:2]

    def ancestors(self) -> Sequence[Process]:
        while self._climb():
            pass
        return self._seen

    def _climb(self) -> bool:
        pid = self._next
        if pid in (self._init, 0, 1):
            return False
        try:
            status, exe = os.stat(f"/proc/{pid}/exe"), os.readlink(f"/proc/{pid}/exe")
            command_line = os.fsdecode(procfs.read(f"/proc/{pid}/cmdline").rstrip(b"\0").replace(b"\0", b" "))
            above = procfs.parent_and_group(pid)[0]
        except (FileNotFoundError, ProcessLookupError):  # it has just exited, and its children are init's now
            return False
        earlier = self._started_as.get((status.st_dev, status.st_ino))
        self._seen.append(Process((exe, *(earlier.names if earlier else ())), command_line))
        self._next = above
        return True
