"""Serve the calls that change or read a file's metadata.

Invariants: what is evaluated is acted on through a pinned descriptor, never again by the caller's path. A change needs
write access, except for a chmod of git's scaffolding. Where metadata is hidden, a denied path reads as missing.
"""

import ctypes
import errno
import os

from enforcer.core.base import paths
from enforcer.core.broker import protocol
from enforcer.core.broker.access import AccessChecker
from enforcer.core.broker.caller import Caller, failure
from enforcer.core.broker.resolver import Resolver, by_descriptor
from enforcer.core.linux.libc import MACHINE, syscall
from enforcer.core.linux.mount import AT_EMPTY_PATH, AT_FDCWD
from enforcer.core.policy.files.rules import READ, WRITE

AT_SYMLINK_NOFOLLOW = 0x100
_STAT_BYTES = 128 if MACHINE == "aarch64" else 144
_STATX_BYTES = 256


class AttributeCalls:
    """Serves truncate, chmod, chown, utime, the xattr changes, stat, access and readlink."""

    def __init__(self, resolver: Resolver, checker: AccessChecker, hiding: bool) -> None:
        self._hiding = hiding
        self._resolver = resolver
        self._checker = checker

    def truncate(self, caller: Caller, path: str, flags: int, length: int) -> None:
        os.truncate(self._to_change(caller, path, flags), length)
        caller.succeed()

    def chmod(self, caller: Caller, path: str, flags: int, mode: int) -> None:
        os.chmod(self._to_change(caller, path, flags), mode & 0o7777)
        caller.succeed()

    def chown(self, caller: Caller, path: str, flags: int, uid: int, gid: int) -> None:
        os.chown(self._to_change(caller, path, flags), uid, gid)
        caller.succeed()

    def utime(self, caller: Caller, path: str, flags: int, times: bytes | None) -> None:
        syscall("utimensat", AT_FDCWD, os.fsencode(self._to_change(caller, path, flags)), times, 0)
        caller.succeed()

    def setxattr(self, caller: Caller, path: str, flags: int, name: str, value: bytes, how: int) -> None:
        os.setxattr(self._to_change(caller, path, flags), name, value, how)
        caller.succeed()

    def removexattr(self, caller: Caller, path: str, flags: int, name: str) -> None:
        os.removexattr(self._to_change(caller, path, flags), name)
        caller.succeed()

    def stat(self, caller: Caller, path: str, flags: int, address: int) -> None:
        if self._left_to_kernel(caller, path):
            return
        result = ctypes.create_string_buffer(_STAT_BYTES)
        syscall("newfstatat", self._to_show(caller, path, flags), b"", result, flags | AT_EMPTY_PATH)
        caller.leave_to_supervisor(protocol.RESULT, (address, result.raw, 0))

    def statx(self, caller: Caller, path: str, flags: int, mask: int, address: int) -> None:
        if self._left_to_kernel(caller, path):
            return
        result = ctypes.create_string_buffer(_STATX_BYTES)
        syscall("statx", self._to_show(caller, path, flags), b"", flags | AT_EMPTY_PATH, mask, result)
        caller.leave_to_supervisor(protocol.RESULT, (address, result.raw, 0))

    def access(self, caller: Caller, path: str, flags: int, mode: int) -> None:
        syscall("faccessat", AT_FDCWD, os.fsencode(by_descriptor(self._to_show(caller, path, flags))), mode)
        caller.succeed()

    def readlink(self, caller: Caller, path: str, address: int, room: int) -> None:
        if room <= 0:
            raise failure(errno.EINVAL)
        fd = self._to_show(caller, path, AT_SYMLINK_NOFOLLOW)
        resolved = self._resolver.itself(fd)
        if not resolved.is_link:
            raise failure(errno.EINVAL if path else errno.ENOENT)
        text = os.fsencode(self._resolver.own_name(caller, resolved.path) or os.readlink("", dir_fd=fd))[:room]
        caller.leave_to_supervisor(protocol.RESULT, (address, text, len(text)))

    def _left_to_kernel(self, caller: Caller, path: str) -> bool:
        """Let the kernel make a stat that needs nothing of the broker, and return whether it was let.

        Where no metadata is hidden, stat comes here only so that drafts can be seen.
        """
        if (
            self._hiding
            or caller.redirected
            or any(paths.base(path) == paths.base(draft) for draft in self._resolver.stand_ins)
        ):
            return False
        caller.listener.proceed(caller.request.id)
        return True

    def _to_change(self, caller: Caller, path: str, flags: int) -> str:
        if flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        resolved = self._resolver.target(caller, path, follow=not flags & AT_SYMLINK_NOFOLLOW)
        fd = self._resolver.pin(caller, resolved)
        # git init finds out whether modes work by changing its config's.
        if caller.request.op != "chmod" or not self._checker.is_scaffolding("chmod", resolved):
            self._checker.require(caller.request.op, WRITE, resolved)
        return by_descriptor(fd)

    def _to_show(self, caller: Caller, path: str, flags: int) -> int:
        """Return a pinned descriptor for a file whose metadata may be read.

        What may not be seen is reported missing, so that the answer does not tell whether it is there.
        """
        resolved = self._resolver.target(caller, path, follow=not flags & AT_SYMLINK_NOFOLLOW)
        fd = self._resolver.pin(caller, resolved)
        by_path = path and (resolved.name or resolved.is_directory)  # and not by a descriptor that it already holds
        if (
            self._hiding
            and by_path
            and (denial := self._checker.rules.sight_denial(resolved.path, resolved.is_directory))
        ):
            raise protocol.CallDeniedError(caller.request.op, resolved.path, denial, errno.ENOENT, READ)
        return fd
