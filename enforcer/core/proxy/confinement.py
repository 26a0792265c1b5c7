"""Confine the proxy and the feed fetcher, which parse what others send.

Invariants: privileges are always dropped. Where the host has Landlock, the process can also run no program, and opens
only the system directories that resolving a name needs, Python's standard library, and the one directory that it may
write.
"""

import contextlib
import os
from collections.abc import Iterable

from enforcer.core.linux import landlock, process

# What resolving a name may read: configuration, and the C library's modules.
_RESOLVER_FILES = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/ld.so.cache"),
    *("/usr", "/lib", "/lib64", "/nix/store"),
)
_KEEPING = landlock.READ_FILE | landlock.WRITE_FILE | landlock.TRUNCATE | landlock.MAKE_REG | landlock.REMOVE_FILE


def confine(uid: int, gid: int, groups: Iterable[int] | None, directory: str = "") -> None:
    """Drop privileges, and close the filesystem. ``directory`` is the one place where files may be written."""
    process.drop_privileges(uid, gid, groups)
    process.die_with_parent()
    try:
        version = landlock.abi()
    except OSError:
        return
    ruleset = landlock.Ruleset(version, landlock.ALL & ~landlock.RESOLVE_UNIX, landlock.SCOPE_SIGNAL)
    # Network managers replace these files, so the grant is on the directory.
    trees = [real if os.path.isdir(real) else os.path.dirname(real) for real in map(os.path.realpath, _RESOLVER_FILES)]
    grants = dict.fromkeys((tree for tree in trees if tree != "/"), landlock.READ_FILE)
    # The standard library imports on first use, more so with each version, and need not be under /usr.
    grants[os.path.dirname(os.__file__)] = landlock.READ_FILE | landlock.READ_DIR
    for path, rights in (grants | {directory: _KEEPING}).items():
        with contextlib.suppress(OSError):
            fd = os.open(path, os.O_PATH)
            ruleset.allow(fd, rights)
            os.close(fd)
    ruleset.restrict_self()
