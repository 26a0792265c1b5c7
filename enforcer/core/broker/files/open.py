"""open and its kin."""

import errno
import os
import stat

from enforcer.core.broker import protocol as wire
from enforcer.core.broker.access import ACCESS_BY_MODE, Warrant
from enforcer.core.broker.blocking import stop_checking, wait_elsewhere
from enforcer.core.broker.caller import Caller, failure
from enforcer.core.broker.files.git_pointers import GitPointers
from enforcer.core.broker.resolver import Resolver, Spot, by_descriptor
from enforcer.core.git import layout as git_layout
from enforcer.core.linux import mount
from enforcer.core.policy.files.rules import WRITE
from enforcer.core.startup.light import TYPE_CHECKING

if TYPE_CHECKING:
    from enforcer.core.broker.files.atomic_save import Drafts

_TMPFILE = os.O_TMPFILE & ~os.O_DIRECTORY
# open ignores other bits, which openat2 would refuse.
_KNOWN_FLAGS = (
    *(os.O_ACCMODE, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NONBLOCK, os.O_SYNC, os.O_ASYNC),
    *(os.O_DIRECT, os.O_DIRECTORY, os.O_NOFOLLOW, os.O_NOATIME, _TMPFILE),
)
_KNOWN = sum(_KNOWN_FLAGS)
_CHANGES = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_OWN_TERMINAL = os.makedev(5, 0)
_PROMPT_MAJORS = (1, 5, 136)  # null and its kin, ptmx, and pseudo-terminals: these never keep an opener waiting
_PTS_MAJOR = 136


class Opening:
    def __init__(self, resolver: Resolver, warrant: Warrant, pointers: GitPointers, drafts: "Drafts | None") -> None:
        self._drafts = drafts
        self._pointers = pointers
        self._resolver = resolver
        self._warrant = warrant

    def open(self, caller: Caller, path: str, asked: int, mode: int) -> None:
        flags = asked & _KNOWN
        spot = self._find(caller, path, flags)
        rewriting = flags & (os.O_ACCMODE | os.O_TRUNC) == os.O_WRONLY | os.O_TRUNC
        if rewriting and (stand_in := self._pointers.stand_in(caller, spot)) is not None:
            caller.give(stand_in, bool(asked & os.O_CLOEXEC), sole=False)
            return
        if spot.status is None and (made := self._make_by_leeway(caller, spot, flags, mode & 0o7777)) is not None:
            caller.give(made, bool(asked & os.O_CLOEXEC), sole=True)
            return
        self._require(spot, flags)
        if spot.status and stat.S_ISCHR(spot.status.st_mode) and spot.status.st_rdev == _OWN_TERMINAL:
            spot = self._terminal(caller, spot)
        flags |= os.O_NOCTTY
        mode = mode & 0o7777 if flags & (os.O_CREAT | _TMPFILE) else 0
        sole = bool(flags & os.O_ACCMODE or (spot.status and stat.S_ISFIFO(spot.status.st_mode)))

        def give(fd: int) -> None:
            caller.give(caller.hold(fd), bool(asked & os.O_CLOEXEC), sole)

        if spot.status and not flags & os.O_NONBLOCK and _may_block(spot.status):
            pinned = self._resolver.pin(caller, spot)

            def finish() -> None:
                fd = _reopen(pinned, flags, mode)
                stop_checking()
                give(fd)

            wait_elsewhere(caller, finish)
            return
        fd = self._open_named(spot, flags, mode) if spot.name else _reopen(spot.fd, flags, mode)
        if spot.status is None:
            self._warrant.shared.note_made(spot.path)
        self._warrant.shared.note_opened(spot, fd)
        give(fd)

    def _make_by_leeway(self, caller: Caller, spot: Spot, flags: int, mode: int) -> int | None:
        """A descriptor for a new file that the rules alone would refuse, and that does no harm made this way."""
        warrant = self._warrant
        if self._drafts and (draft := self._drafts.start(spot, flags, mode)):
            return caller.hold(_reopen(draft.fd, flags & ~(os.O_CREAT | os.O_EXCL), 0))
        as_git_does = flags & (os.O_ACCMODE | os.O_EXCL) == os.O_WRONLY | os.O_EXCL
        if as_git_does and warrant.rules.leeway and warrant.checkouts.mirror_hook(spot):
            return caller.hold(os.memfd_create("git"))
        if not warrant.may_claim(spot, as_git_does):
            return None
        with warrant.checkouts.claiming(spot.path):
            self._require(spot, flags)
            fd = caller.hold(mount.open_at(spot.fd, spot.name, flags | os.O_EXCL, mode))  # never the host's new file
            warrant.checkouts.own(caller.hold(_reopen(fd, os.O_PATH, 0)))
        warrant.checkouts.tell_of_hidden(caller, spot.path)
        return fd

    def _open_named(self, spot: Spot, flags: int, mode: int) -> int:
        if spot.status and flags & (os.O_ACCMODE | os.O_CREAT) == os.O_CREAT:
            try:  # only reading was judged, and the file may have been removed since
                return mount.open_at(spot.fd, spot.name, flags & ~os.O_CREAT)
            except FileNotFoundError:
                self._require(spot._replace(status=None), flags)
        return mount.open_at(spot.fd, spot.name, flags, mode)

    def _require(self, spot: Spot, flags: int) -> None:
        rules = self._warrant.rules
        if flags & _TMPFILE:  # it has no name yet; linking it is judged too
            self._warrant.require("open", WRITE, spot)
        elif not (
            spot.name == git_layout.BACKLINK and rules.git_role(spot.path) and rules.is_scaffolding(spot.path, False)
        ):
            extra = (WRITE,) if flags & os.O_TRUNC or spot.status is None else ()
            for access in dict.fromkeys((*extra, *ACCESS_BY_MODE[flags & os.O_ACCMODE])):
                self._warrant.require("open", access, spot)

    def _find(self, caller: Caller, path: str, flags: int) -> Spot:
        """Fails as the kernel would before it gets to permissions, so that only real denials are logged."""
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        if flags & os.O_CREAT and path.endswith("/"):
            dots = self._resolver.entry(caller, path).is_dots
            raise failure(errno.EEXIST if exclusive and dots else errno.EISDIR)
        spot = self._resolver.target(caller, path, follow=not (exclusive or flags & os.O_NOFOLLOW))
        if spot.status is None:
            if not flags & os.O_CREAT or spot.path.startswith("/proc/"):
                raise failure(spot.absence)
        elif exclusive:
            raise failure(errno.EEXIST)
        elif flags & os.O_DIRECTORY and not spot.is_directory:
            raise failure(errno.ENOTDIR)
        elif spot.is_link:
            raise failure(errno.ELOOP)
        elif flags & _CHANGES and not flags & _TMPFILE and spot.is_directory:
            # Not left to the kernel: were the directory removed meanwhile, a file would get the verdict meant for it.
            raise failure(errno.EISDIR)
        return spot

    def _terminal(self, caller: Caller, spot: Spot) -> Spot:
        """/dev/tty is a different device for each session."""
        same_session, device = caller.ask(wire.TERMINAL)
        if same_session and device:
            return spot
        if os.major(device) != _PTS_MAJOR:
            raise failure(errno.ENXIO)
        return self._resolver.target(caller, f"/dev/pts/{os.minor(device)}", follow=False)


def _may_block(status: os.stat_result) -> bool:
    device = stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) not in _PROMPT_MAJORS
    return device or (stat.S_ISFIFO(status.st_mode) and status.st_dev != _PIPES)


def _reopen(fd: int, flags: int, mode: int) -> int:
    return os.open(by_descriptor(fd), flags & ~os.O_NOFOLLOW, mode)


def _pipe_device() -> int:
    """Unlike a FIFO, a pipe opens at once."""
    ends = os.pipe()
    try:
        return os.fstat(ends[0]).st_dev
    finally:
        for end in ends:
            os.close(end)


_PIPES = _pipe_device()
