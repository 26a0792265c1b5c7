"""Landlock, up to pathname Unix sockets (ABI 9)."""

import os
import stat
import struct

from enforcer.core.linux.libc import syscall

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_DIR, REMOVE_FILE = (1 << bit for bit in range(6))
MAKE_CHAR, MAKE_DIR, MAKE_REG, MAKE_SOCK, MAKE_FIFO, MAKE_BLOCK, MAKE_SYM = (1 << bit for bit in range(6, 13))
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = (1 << bit for bit in range(13, 17))
SCOPE_ABSTRACT_UNIX_SOCKET, SCOPE_SIGNAL = 1, 2

ALL = (RESOLVE_UNIX << 1) - 1
READING = EXECUTE | READ_FILE | READ_DIR
WRITING = ALL & ~(READING | MAKE_CHAR | MAKE_BLOCK | RESOLVE_UNIX)

_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_FIRST_ABI = {REFER: 2, TRUNCATE: 3, IOCTL_DEV: 5, RESOLVE_UNIX: 9}
_SCOPES_ABI = 6
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1


def abi() -> int:
    return syscall("landlock_create_ruleset", None, 0, _CREATE_RULESET_VERSION)


class Ruleset:
    """A ruleset that denies the ``handled`` rights that this ABI knows, except where ``allow`` grants them."""

    def __init__(self, version: int, handled: int, scopes: int = 0) -> None:
        self._handled = handled & ~sum(right for right, first in _FIRST_ABI.items() if version < first)
        attributes = struct.pack("QQQ", self._handled, 0, scopes if version >= _SCOPES_ABI else 0)
        self._fd = syscall("landlock_create_ruleset", attributes, len(attributes), 0)

    def allow(self, fd: int, rights: int) -> None:
        rights &= self._handled
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FILE_RIGHTS
        if rights:
            syscall("landlock_add_rule", self._fd, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)

    def restrict_self(self) -> None:
        syscall("landlock_restrict_self", self._fd, 0)
        os.close(self._fd)
