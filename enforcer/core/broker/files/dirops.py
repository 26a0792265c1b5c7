"""Calls that make, move and remove names."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from enforcer.core.base import paths
from enforcer.core.broker import protocol as wire
from enforcer.core.broker.access import Warrant
from enforcer.core.broker.caller import Caller, failure
from enforcer.core.broker.resolver import Resolver, Spot, by_descriptor
from enforcer.core.git import layout as git_layout
from enforcer.core.linux import mount
from enforcer.core.linux.libc import syscall
from enforcer.core.plan.files.name_rules import NameRules
from enforcer.core.plan.scan import DIRECTORY, LINK, REGULAR
from enforcer.core.policy.files.rules import PROTECT, WRITE
from enforcer.core.policy.verdict import Verdict
from enforcer.core.startup.light import TYPE_CHECKING

if TYPE_CHECKING:
    from enforcer.core.broker.files.atomic_save import Drafts

AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2


class Naming:
    def __init__(self, resolver: Resolver, warrant: Warrant, drafts: "Drafts | None") -> None:
        self._drafts = drafts
        self._resolver = resolver
        self._warrant = warrant
        self._rules = warrant.rules
        self._names = NameRules(warrant.rules)
        # Around each call that takes a name from a file. The trash puts its own here.
        self.keeping: Callable[..., contextlib.AbstractContextManager[None]] = lambda *_: contextlib.nullcontext()

    def mkdir(self, caller: Caller, path: str, mode: int) -> None:
        spot = self.vacancy(caller, "mkdir", path, DIRECTORY)
        self._check_repository(caller, "mkdir", spot)
        os.mkdir(spot.name, mode & 0o7777, dir_fd=spot.fd)
        self._made(caller, spot)

    def mknod(self, caller: Caller, path: str, mode: int, device: int) -> None:
        spot = self.vacancy(caller, "mknod", path, REGULAR)
        syscall("mknodat", spot.fd, os.fsencode(spot.name), mode, device)
        self._made(caller, spot)

    def symlink(self, caller: Caller, path: str, target: str) -> None:
        spot = self._vacant(caller, path)
        with self._claiming(caller, spot):
            kind = REGULAR if git_layout.is_trial_link(spot.path, target) else LINK
            self._check("symlink", spot, self._names.arrival_denial(spot.path, REGULAR))
            self._check("symlink", spot, self._names.arrival_denial(spot.path, kind))
            os.symlink(target, spot.name, dir_fd=spot.fd)
        self._made(caller, spot)

    def link(self, caller: Caller, old: str, new: str, flags: int) -> None:
        if flags & ~(AT_SYMLINK_FOLLOW | mount.AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        source = self._resolver.target(caller, old, follow=bool(flags & AT_SYMLINK_FOLLOW))
        if source.status is None:
            raise failure(source.absence)
        spot = self.vacancy(caller, "link", new, LINK if source.is_link else REGULAR)
        if source.status.st_nlink:  # a second name must give no access that the first withholds
            self._warrant.require("link", WRITE, source)
            self._check("link", source, self._names.alias_denial(source.path))
            self._check("link", source, self._names.move_denial(source.path, spot.path, _kind(source)))
        pinned = by_descriptor(self._resolver.pin(caller, source))
        syscall("linkat", mount.AT_FDCWD, os.fsencode(pinned), spot.fd, os.fsencode(spot.name), AT_SYMLINK_FOLLOW)
        self._made(caller, spot)

    def rename(self, caller: Caller, old: str, new: str, flags: int) -> None:
        source, spot = self._resolver.entry(caller, old), self._resolver.entry(caller, new)
        if source.is_dots or spot.is_dots:
            raise failure(errno.EEXIST if flags & RENAME_NOREPLACE and not source.is_dots else errno.EBUSY)
        if self._drafts and self._drafts.save(caller, source, spot, flags):
            caller.succeed()
            return
        if source.status is None:
            raise failure(source.absence)
        if not flags and source.path == spot.path + ".lock" and self._rules.git_role(spot.path) == git_layout.CONFIG:
            self._warrant.require("rename", WRITE, source)
            denial, folders = caller.ask(wire.GIT_CONFIG, (spot.path, spot.name), [spot.fd])
            self._check("rename", spot, denial and Verdict(*denial))
            self._tell_of_remotes(caller, spot.path, folders)
        else:
            if source.is_directory:
                self._check_repository(caller, "rename", spot)
            with self._moving(caller, source, spot, bool(flags & RENAME_EXCHANGE)):
                self._check_move(caller, source, spot)
                if spot.status and flags & RENAME_EXCHANGE:
                    self._check_move(caller, spot, source)
                replaces = not flags & (RENAME_NOREPLACE | RENAME_EXCHANGE) and source.path != spot.path
                with self.keeping(
                    caller, "rename", spot if replaces else spot._replace(status=None), source.is_directory
                ):
                    syscall("renameat2", source.fd, os.fsencode(source.name), spot.fd, os.fsencode(spot.name), flags)
            self._warrant.shared.note_made(source.path)
        self._made(caller, spot)

    def unlink(self, caller: Caller, path: str, flags: int) -> None:
        spot = self._resolver.entry(caller, path)
        if self._drafts and not flags and self._drafts.discard(spot.path):
            caller.succeed()
            return
        if spot.status and not spot.is_dots and not self._rules.is_scaffolding(spot.path, spot.is_directory):
            op = "rmdir" if flags & AT_REMOVEDIR else "unlink"
            self._check(op, spot, self._names.removal_denial(spot.path))
            self._warrant.require(op, WRITE, spot)
            self._check(op, spot, self._names.pin_denial(spot.path) if spot.is_link else None)
        with self.keeping(caller, "rmdir" if flags else "unlink", spot, bool(flags)):
            syscall("unlinkat", spot.fd, os.fsencode(spot.name), flags)
        caller.succeed()

    def vacancy(self, caller: Caller, op: str, path: str, kind: str) -> Spot:
        """Where something new may be made. That the name is taken comes first, as ``mkdir -p`` relies on."""
        spot = self._vacant(caller, path)
        self._check(op, spot, self._names.arrival_denial(spot.path, kind))
        return spot

    def _vacant(self, caller: Caller, path: str) -> Spot:
        spot = self._resolver.entry(caller, path)
        if spot.status:
            raise failure(errno.EEXIST)
        return spot

    def _check_repository(self, caller: Caller, op: str, spot: Spot) -> None:
        if paths.base(spot.path) == ".git":
            self._check(op, spot, self._warrant.checkouts.begin(caller, spot.path))

    def _tell_of_remotes(self, caller: Caller, config: str, folders: list[str]) -> None:
        """A push to a folder runs that repository's hooks on this machine."""
        for folder in folders if self._rules.view.limit(PROTECT, config) else ():
            if not self._rules.denial(WRITE, paths.resolve(folder), directory=True):
                warning = "which the sandbox can write: a push there from outside runs its hooks unconfined"
                caller.tell("<git-config>", config, f"{config} now names the remote {folder}, {warning}")

    @contextlib.contextmanager
    def _claiming(self, caller: Caller, spot: Spot) -> Iterator[None]:
        """Around a call that gives a name, which may be a hidden one that the run can have."""
        if not self._warrant.may_claim(spot):
            yield
            return
        with self._warrant.checkouts.claiming(spot.path):
            yield
            self._warrant.checkouts.own(self._resolver.pin(caller, spot))
        self._warrant.checkouts.tell_of_hidden(caller, spot.path)

    def _moving(
        self, caller: Caller, source: Spot, spot: Spot, exchange: bool
    ) -> contextlib.AbstractContextManager[None]:
        rules = self._rules
        if source.is_directory or (exchange and spot.is_directory):
            if rules.leeway or any(paths.within(path, source.path) for path in rules.survey.public):
                return self._warrant.checkouts.moving(source.path, spot.path, exchange)
        elif source.status and source.status.st_nlink == 1 and not exchange:
            return self._claiming(caller, spot)
        return contextlib.nullcontext()

    def _made(self, caller: Caller, spot: Spot) -> None:
        self._warrant.shared.note_made(spot.path)
        caller.succeed()

    def _check(self, op: str, spot: Spot, denial: Verdict | None) -> None:
        if denial := denial or self._warrant.shared.denial(spot):
            self._warrant.refuse(op, WRITE, spot, denial)

    def _check_move(self, caller: Caller, source: Spot, spot: Spot) -> None:
        self._warrant.require("rename", WRITE, source)
        self._check("rename", source, self._names.pin_denial(source.path))
        self._check("rename", spot, self._names.pin_denial(spot.path))
        self._check("rename", spot, self._names.move_denial(source.path, spot.path, _kind(source)))
        if source.is_directory:
            self._check_contents(caller, source.path, spot)

    def _check_contents(self, caller: Caller, old: str, spot: Spot) -> None:
        """A directory takes all below it along. Only where the two paths could be judged apart is it searched."""
        pending = [(old, spot.path)]
        while pending:
            old, new = pending.pop()
            if self._names.alike_below(old, new) and not any(
                paths.within(path, old) for path in self._rules.survey.public
            ):
                continue
            with os.scandir(old) as entries:
                for entry in entries:
                    kind = LINK if entry.is_symlink() else DIRECTORY if entry.is_dir() else REGULAR
                    moved = paths.child(new, entry.name)
                    if self._rules.leeway and kind != DIRECTORY:
                        self._warrant.checkouts.carry(caller, entry.path, moved)
                    self._check("rename", spot._replace(path=moved), self._names.carry_denial(entry.path, moved, kind))
                    if kind == DIRECTORY:
                        pending.append((entry.path, moved))


def _kind(spot: Spot) -> str:
    mode = spot.status.st_mode if spot.status else 0
    return DIRECTORY if stat.S_ISDIR(mode) else LINK if stat.S_ISLNK(mode) else REGULAR
