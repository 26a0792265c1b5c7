"""Serve the calls that make, move and remove names.

Invariants: each call acts in the pinned directory that was evaluated. A link or a move gives a file no access that its
old name withholds, and that holds for all below a moved directory. No name is made or moved in a directory that another
rename is searching, and a search's last slice and its rename share a turn. When git renames ``config.lock`` onto a
repository's config, the supervisor evaluates and installs the content.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from enforcer.core.base import paths
from enforcer.core.broker import protocol
from enforcer.core.broker.access import AccessChecker
from enforcer.core.broker.caller import Caller, PostponedError, failure
from enforcer.core.broker.files.moved_tree import MovedTree
from enforcer.core.broker.resolver import ResolvedPath, Resolver, by_descriptor
from enforcer.core.git import layout as git_layout
from enforcer.core.linux import mount
from enforcer.core.linux.libc import syscall
from enforcer.core.plan.files.name_rules import NameRules
from enforcer.core.plan.scan import DIRECTORY, LINK, REGULAR
from enforcer.core.policy.files.rules import PROTECT, WRITE
from enforcer.core.policy.verdict import Verdict
from enforcer.core.startup.light import TYPE_CHECKING

if TYPE_CHECKING:
    from enforcer.core.broker.files.atomic_save import AtomicSaves

AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2


class DirectoryCalls:
    """Serves mkdir, mknod, symlink, link, rename and unlink."""

    def __init__(self, resolver: Resolver, checker: AccessChecker, saves: "AtomicSaves | None") -> None:
        self._saves = saves
        self._resolver = resolver
        self._checker = checker
        self._rules = checker.rules
        self.shared = checker.shared
        self._names = NameRules(checker.rules)

    def mkdir(self, caller: Caller, path: str, mode: int) -> None:
        resolved = self.vacancy(caller, "mkdir", path, DIRECTORY)
        self._check_repository(caller, "mkdir", resolved)
        os.mkdir(resolved.name, mode & 0o7777, dir_fd=resolved.fd)
        self._made(caller, resolved, directory=True)

    def mknod(self, caller: Caller, path: str, mode: int, device: int) -> None:
        resolved = self.vacancy(caller, "mknod", path, REGULAR)
        syscall("mknodat", resolved.fd, os.fsencode(resolved.name), mode, device)
        self._made(caller, resolved)

    def symlink(self, caller: Caller, path: str, target: str) -> None:
        resolved = self._vacant(caller, path)
        with self._claiming(caller, resolved):
            kind = REGULAR if git_layout.is_probe_link(resolved.path, target) else LINK
            self._check("symlink", resolved, self._names.arrival_denial(resolved.path, kind))
            os.symlink(target, resolved.name, dir_fd=resolved.fd)
        self._made(caller, resolved)

    def link(self, caller: Caller, old: str, new: str, flags: int) -> None:
        if flags & ~(AT_SYMLINK_FOLLOW | mount.AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        source = self._resolver.target(caller, old, follow=bool(flags & AT_SYMLINK_FOLLOW))
        if source.status is None:
            raise failure(source.absence)
        destination = self.vacancy(caller, "link", new, LINK if source.is_link else REGULAR)
        pinned = self._resolver.pin(caller, source)  # before the verdict, which must not be about an earlier file
        if source.status.st_nlink:  # a second name must give no access that the first withholds
            self.shared.check_crossing(source, destination)
            if source.name:
                self._check_removal("link", source)
            self._checker.require("link", WRITE, source)
            self._check("link", source, self._names.alias_denial(source.path))
            self._check("link", source, self._names.move_denial(source.path, destination.path, _kind(source)))
        syscall(
            "linkat",
            mount.AT_FDCWD,
            os.fsencode(by_descriptor(pinned)),
            destination.fd,
            os.fsencode(destination.name),
            AT_SYMLINK_FOLLOW,
        )
        self._made(caller, destination, file=pinned)

    def rename(self, caller: Caller, old: str, new: str, flags: int) -> None:
        source, destination = self._resolver.entry(caller, old), self._resolver.entry(caller, new)
        if source.is_dots or destination.is_dots:
            raise failure(errno.EEXIST if flags & RENAME_NOREPLACE and not source.is_dots else errno.EBUSY)
        caller.before_changing(source.path)
        caller.before_changing(destination.path)
        with self.shared.rearranging(caller, source, destination):
            if self._saves and self._saves.save(caller, source, destination, flags):
                pass
            elif source.status is None:
                raise failure(source.absence)
            elif (
                not flags
                and source.path == destination.path + ".lock"
                and self._rules.git_role(destination.path) == git_layout.CONFIG
            ):
                self._install_git_config(caller, source, destination)
            else:
                self._move(caller, source, destination, flags)
        caller.succeed()

    def unlink(self, caller: Caller, path: str, flags: int) -> None:
        resolved = self._resolver.entry(caller, path)
        if self._saves and not flags and self._saves.discard(resolved.path):
            caller.succeed()
            return
        op = "rmdir" if flags & AT_REMOVEDIR else "unlink"
        if resolved.is_dots:  # the kernel refuses it, each way with an error of its own
            syscall("unlinkat", resolved.fd, os.fsencode(resolved.name), flags)
        if resolved.status is None:  # not left to the kernel: a file that has just arrived has had no verdict
            raise failure(errno.EINVAL if flags & ~AT_REMOVEDIR else resolved.absence)
        with self.shared.rearranging(caller, resolved):
            if not self._checker.is_scaffolding(op, resolved):
                self._check_removal(op, resolved)
                self._checker.require(op, WRITE, resolved)
                self._check(op, resolved, self._names.pin_denial(resolved.path) if resolved.is_link else None)
            with self._removing(caller, op, resolved, bool(flags)):
                syscall("unlinkat", resolved.fd, os.fsencode(resolved.name), flags)
        caller.succeed()

    def vacancy(self, caller: Caller, op: str, path: str, kind: str) -> ResolvedPath:
        """Resolve a name at which something new may be made.

        EEXIST comes before a denial, as ``mkdir -p`` relies on.
        """
        resolved = self._vacant(caller, path)
        self._check(op, resolved, self._names.arrival_denial(resolved.path, kind), kind == DIRECTORY)
        return resolved

    def _vacant(self, caller: Caller, path: str) -> ResolvedPath:
        resolved = self._resolver.entry(caller, path)
        if resolved.status:
            raise failure(errno.EEXIST)
        caller.before_changing(resolved.path)
        return resolved

    def _install_git_config(self, caller: Caller, source: ResolvedPath, destination: ResolvedPath) -> None:
        self._checker.require("rename", WRITE, source)
        denial, directories = caller.ask(protocol.GIT_CONFIG, (destination.path, destination.name), [destination.fd])
        if denial:
            self._checker.refuse("rename", WRITE, destination, Verdict(*denial))
        self._checker.note_allowed("rename", WRITE, destination)
        self._notify_of_remotes(caller, destination.path, directories)

    def _move(self, caller: Caller, source: ResolvedPath, destination: ResolvedPath, flags: int) -> None:
        moves = [(source, destination)]
        if destination.status and flags & RENAME_EXCHANGE:
            moves.append((destination, source))
        for move in moves:
            self.shared.check_crossing(*move)
        if source.is_directory:
            self._check_repository(caller, "rename", destination)
        with self._moving(caller, source, destination, bool(flags & RENAME_EXCHANGE)):
            for move in moves:
                self._check_move(*move)
            if directories := [move for move in moves if move[0].is_directory]:
                self._check_contents(caller, directories)
            replaces = not flags & (RENAME_NOREPLACE | RENAME_EXCHANGE) and source.path != destination.path
            replaced = destination if replaces else destination._replace(status=None)
            with self._removing(caller, "rename", replaced, source.is_directory):
                if destination.status or not self.shared.governs(destination, source.is_directory):
                    _rename(source, destination, flags)
                else:
                    _rename_to_vacancy(source, destination, flags)

    def _check_repository(self, caller: Caller, op: str, resolved: ResolvedPath) -> None:
        if paths.base(resolved.path) == ".git":
            self._check(op, resolved, self._checker.checkouts.begin(caller, resolved.path), directory=True)

    def _notify_of_remotes(self, caller: Caller, config: str, directories: list[str]) -> None:
        """Warn of each new remote that is a directory which the sandbox can write.

        A push to a directory runs that repository's hooks on this machine.
        """
        for directory in directories if self._rules.view.restriction(PROTECT, config) else ():
            if not self._rules.denial(WRITE, paths.resolve(directory), directory=True):
                warning = "which the sandbox can write: a push there from outside runs its hooks unconfined"
                caller.notify("<git-config>", config, f"{config} now names the remote {directory}, {warning}")

    @contextlib.contextmanager
    def _claiming(self, caller: Caller, resolved: ResolvedPath) -> Iterator[None]:
        """Wrap a call that creates a name, and record a hidden name as created by the run."""
        if not self._checker.may_claim(resolved):
            yield
            return
        with self._checker.checkouts.claiming(resolved.path):
            yield
            self._checker.checkouts.own(self._resolver.pin(caller, resolved))
        self._checker.checkouts.notify_of_hidden(caller, resolved.path)

    def _moving(
        self, caller: Caller, source: ResolvedPath, destination: ResolvedPath, exchange: bool
    ) -> contextlib.AbstractContextManager[None]:
        rules = self._rules
        if source.is_directory or (exchange and destination.is_directory):
            if rules.exemptions or any(paths.within(path, source.path) for path in rules.scan.public):
                return self._checker.checkouts.moving(source.path, destination.path, exchange)
        elif source.status and source.status.st_nlink == 1 and not exchange:
            return self._claiming(caller, destination)
        return contextlib.nullcontext()

    def _made(self, caller: Caller, resolved: ResolvedPath, directory: bool = False, file: int | None = None) -> None:
        self.shared.note_made(resolved, directory, file)
        caller.succeed()

    def _check(self, op: str, resolved: ResolvedPath, denial: Verdict | None, directory: bool = False) -> None:
        """``directory``: whether a directory is to have the name."""
        if denial := denial or self.shared.denial(op, WRITE, resolved, directory or resolved.is_directory):
            self._checker.refuse(op, WRITE, resolved, denial)
        self._checker.note_allowed(op, WRITE, resolved)

    def _check_removal(self, op: str, resolved: ResolvedPath) -> None:
        if denial := self._names.removal_denial(resolved.path, resolved.is_directory):
            self._checker.refuse(op, WRITE, resolved, denial)

    @contextlib.contextmanager
    def _removing(self, caller: Caller, op: str, resolved: ResolvedPath, directory: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for hook in self._checker.hooks:
                stack.enter_context(hook.removing(caller, op, resolved, directory))
            yield

    def _check_move(self, source: ResolvedPath, destination: ResolvedPath) -> None:
        self._check_removal("rename", source)
        self._checker.require("rename", WRITE, source)
        self._check("rename", source, self._names.pin_denial(source.path))
        denial = self._names.pin_denial(destination.path)
        denial = denial or self._names.move_denial(source.path, destination.path, _kind(source))
        self._check("rename", destination, denial, source.is_directory)

    def _check_contents(self, caller: Caller, moves: list[tuple[ResolvedPath, ResolvedPath]]) -> None:
        """Evaluate the move of what lies below some directories, and postpone the call if one slice is not enough."""
        pairs = [(source.path, destination.path) for source, destination in moves]
        basis = [(self._names.basis(source.path, destination.path), _identity(source)) for source, destination in moves]
        tree = caller.progress
        if not (isinstance(tree, MovedTree) and tree.basis == basis):
            tree = MovedTree(self._names, pairs, basis)
            # The directories have not been frozen, so this slice counts only if it is the last.
            caller.progress = MovedTree(self._names, pairs, basis)
        for old, new, kind in tree.next_slice():
            if self._rules.exemptions and kind != DIRECTORY:
                self._checker.checkouts.carry(caller, old, new)
            if denial := self._names.carry_denial(old, new, kind):
                self._checker.refuse("rename", WRITE, moves[0][1]._replace(path=new), denial)
        if not tree.finished:
            raise PostponedError(freezes=tuple(old for old, _ in pairs))


def _rename(source: ResolvedPath, destination: ResolvedPath, flags: int) -> None:
    syscall("renameat2", source.fd, os.fsencode(source.name), destination.fd, os.fsencode(destination.name), flags)


def _rename_to_vacancy(source: ResolvedPath, destination: ResolvedPath, flags: int) -> None:
    """Rename onto a name that was vacant. If the host has taken it since, the call needs another verdict."""
    if flags & RENAME_EXCHANGE:
        raise failure(errno.ENOENT)
    try:
        _rename(source, destination, flags | RENAME_NOREPLACE)
    except FileExistsError:
        raise PostponedError from None


def _identity(resolved: ResolvedPath) -> tuple[int, int] | None:
    return (resolved.status.st_dev, resolved.status.st_ino) if resolved.status else None


def _kind(resolved: ResolvedPath) -> str:
    mode = resolved.status.st_mode if resolved.status else 0
    return DIRECTORY if stat.S_ISDIR(mode) else LINK if stat.S_ISLNK(mode) else REGULAR
