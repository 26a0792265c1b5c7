"""Get a user namespace from the helper: a root-owned copy of the native program, which has an AppArmor profile.

Ubuntu restricts the process that makes a user namespace, and not one that joins it. ``native/namespaces.c`` is the
other end. Invariant: the helper is run only if nobody but root can change it, or any directory above it.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable

from enforcer.core.base import paths
from enforcer.core.linux import process
from enforcer.core.linux.channel import descriptor_pair
from enforcer.core.linux.child import kill_and_reap, start_child
from enforcer.core.state.dirs import USERNS_HELPER

_PROTOCOL = "--user-namespace-1"
_USAGE_STATUS = 2


def check_only_roots(path: str) -> None:
    """Raise OSError unless ``path`` exists, has no symlink on the way, and can be changed by root alone."""
    for step in paths.lineage(path):
        status = os.lstat(step)
        if stat.S_ISLNK(status.st_mode):
            raise OSError(errno.ELOOP, "it is a symlink", step)
        if status.st_uid != 0 or status.st_mode & 0o022:
            raise OSError(errno.EPERM, "a user other than root can change it", step)


def new_namespace() -> int:
    """Return a descriptor of a new user namespace, with our ids mapped. Raise OSError if the helper gives none."""
    check_only_roots(USERNS_HELPER)
    ours, theirs = descriptor_pair()
    with open(ours, "rb", buffering=0) as answer:
        try:
            pid = start_child(_execute, streams=(theirs, theirs, None), keep=(), failure_status=errno.ENOEXEC)
        finally:
            os.close(theirs)
        if not answer.read(1):
            raise _failure(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        try:
            process.map_ids(pid)
            return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
        finally:
            kill_and_reap(pid)


def clone_inside(namespace: int, flags: int, fork: Callable[[], int]) -> int:
    """Do as ``process.clone`` does, but into a user namespace that exists. Close ``namespace``.

    The caller must stay outside. So a child from ``fork`` joins it, and makes the clone as a sibling of its own.
    """
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering=0) as report:
        try:
            if (joiner := fork()) == 0:
                _join_and_clone(namespace, flags, write_end)
                return 0
        finally:
            os.close(namespace)
            os.close(write_end)
        os.waitpid(joiner, 0)
        result = int(report.read(32) or -errno.ECHILD)
    if result < 0:
        raise OSError(-result, os.strerror(-result), f"the namespace from {USERNS_HELPER}")
    return result


def _join_and_clone(namespace: int, flags: int, report: int) -> None:
    """Return only in the clone. Its maker reports the pid or a negated errno, and exits."""
    result = -errno.ECHILD
    try:
        process.setns(namespace, process.CLONE_NEWUSER)
        result = process.clone(flags & ~process.CLONE_NEWUSER | process.CLONE_PARENT)
    except OSError as error:
        result = -(error.errno or errno.ECHILD)
    finally:
        if result != 0:
            with contextlib.suppress(OSError):
                os.write(report, b"%d" % result)
            os._exit(0)


def _execute() -> None:
    os.execve(USERNS_HELPER, [USERNS_HELPER, _PROTOCOL], {})


def _failure(status: int) -> OSError:
    """Return the error for the helper's exit status, which is an errno unless it is a usage error or a signal."""
    if status == _USAGE_STATUS:
        return OSError(errno.EPROTO, "it is from another version of the enforcer", USERNS_HELPER)
    return OSError(status, os.strerror(status) if status > 0 else "it gave no answer", USERNS_HELPER)
