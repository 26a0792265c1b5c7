"""Let git write the files that say where a repository's config and hooks are, but never aim them elsewhere.

Git writes these in place, so there is no rename at which to evaluate them. It is given a file in memory instead, and
what it wrote there is evaluated and installed before the next call is served.

Invariants: a ``.git`` file is installed only if it points to a repository that the rules know, by a path with no
symlink. ``commondir`` gets fixed content, whatever git writes.
"""

import errno
import os

from enforcer.core.base import paths
from enforcer.core.base.text import shell_word
from enforcer.core.broker import protocol
from enforcer.core.broker.access import AccessChecker
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.postponed import Postponed
from enforcer.core.broker.resolver import ResolvedPath
from enforcer.core.git import layout as git_layout
from enforcer.core.linux import mount
from enforcer.core.linux.libc import memfd_create
from enforcer.core.plan.files.name_rules import NameRules
from enforcer.core.policy.match import globs
from enforcer.core.policy.verdict import DENY, Verdict

_MAX_BYTES = 8192
_MAX_WAITING = 64


class GitPointers:
    """The pointer files that git is writing in memory, until they are evaluated and installed."""

    def __init__(self, checker: AccessChecker, postponed: Postponed) -> None:
        self._postponed = postponed
        self._checker = checker
        self._rules = checker.rules
        self._names = NameRules(checker.rules)
        self._waiting: list[tuple[Caller, str, int]] = []

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    def stand_in(self, caller: Caller, resolved: ResolvedPath) -> int | None:
        """Return a descriptor to give in place of the file, if that is a pointer file."""
        role = self._rules.git_role(resolved.path)
        if role not in (git_layout.POINTER, git_layout.COMMON) or not resolved.name or resolved.is_directory:
            return None
        if role == git_layout.COMMON and not self._rules.is_scaffolding(resolved.path, directory=False):
            return None
        caller.before_changing(resolved.path)
        fd = caller.hold(memfd_create("git"))
        if role == git_layout.COMMON:  # git reads it back at once
            _write(resolved.path, git_layout.COMMON_CONTENT)
        else:
            self._waiting.append((caller, resolved.path, os.dup(fd)))
            for _, _, oldest in self._waiting[:-_MAX_WAITING]:
                os.close(oldest)
            del self._waiting[:-_MAX_WAITING]
        return fd

    def settle(self) -> None:
        """Evaluate and install each pointer whose line is complete, unless its directory is frozen."""
        for entry in list(self._waiting):
            caller, path, fd = entry
            if paths.within_any(path, self._postponed.frozen):
                continue
            if (content := os.pread(fd, _MAX_BYTES, 0)).endswith(b"\n"):
                self._waiting.remove(entry)
                os.close(fd)
                if denial := self._install(caller, path, content):
                    caller.leave_to_supervisor(
                        protocol.DENIED, protocol.CallDeniedError("write", path, denial, errno.EACCES).report
                    )

    def _install(self, caller: Caller, path: str, content: bytes) -> Verdict | None:
        target = git_layout.pointer_target(path, content)
        if target is None or paths.resolve(target) != target or self._rules.git_role(f"{target}/config") is None:
            return _misaimed(path)
        project = target.partition("/.git/")[0]
        if content.startswith(b"gitdir: /") and not self._names.pin_denial(f"{project}/.git"):
            # The run could put something else at that absolute path. It cannot between a directory and its parents.
            if not paths.within(path, project):
                return _misaimed(path)
            content = b"gitdir: %s\n" % os.fsencode(os.path.relpath(target, paths.parent(path)))
        try:
            if git_layout.pointer_target(path, _read(path)) != target:
                if not self._rules.is_scaffolding(path, directory=False):
                    return _misaimed(path)
                if denial := self._checker.checkouts.begin(caller, path, target):
                    return denial
                _write(path, content)
        except OSError:
            return _misaimed(path)
        return None


def _misaimed(path: str) -> Verdict:
    reason = f"{path} may only point into the modules or worktrees of a protected repository"
    return Verdict(DENY, "<git-pointer>", reason, f"--unprotect {shell_word(globs.quote(path))}")


def _read(path: str) -> bytes:
    try:
        with open(mount.open_at(mount.AT_FDCWD, path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(_MAX_BYTES)
    except FileNotFoundError:
        return b""


def _write(path: str, content: bytes) -> None:
    if _read(path) != content:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
        with open(mount.open_at(mount.AT_FDCWD, path, flags, 0o644), "wb") as file:
            file.write(content)
