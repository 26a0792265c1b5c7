"""The ``[syscalls]`` section and the built-in deny list.

No policy can allow a call of the fixed groups, on whose denial the sandbox's guarantees rest, or deny ``execve``.
"""

import os
from collections.abc import Sequence
from functools import cache

from enforcer.core.base.text import suggestion
from enforcer.core.policy.table import Source, sections

# An upper-case entry, and "personality", denies calls only with certain arguments; the filter knows which.
_FIXED_GROUPS = {
    "mounts": "mount umount2 pivot_root chroot open_tree open_tree_attr move_mount fsopen fsconfig fsmount fspick "
    "mount_setattr",
    "namespaces": "setns listns clone3 CLONE_NEW",
    "bpf": "bpf",
    "io_uring": "io_uring_setup io_uring_enter io_uring_register",
    "file_handles": "open_by_handle_at",
    "terminal_injection": "TIOCSTI vhangup",
    "sockets": "SOCK_RAW SOCKET_FAMILIES",
    "second_listener": "NEW_LISTENER",
    "modules": "init_module finit_module delete_module",
    "kexec": "kexec_load kexec_file_load",
}
_LIFTABLE_GROUPS = {
    "debugging": "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd",
    "perf": "perf_event_open",
    "userfaultfd": "userfaultfd USERFAULTFD_IOC_NEW",
    "keyrings": "add_key keyctl request_key",
    "machine": "reboot swapon swapoff acct syslog iopl ioperm uselib",
    "clocks": "settimeofday clock_settime clock_adjtime adjtimex",
    "filesystem_admin": "FS_ADMIN_IOCTLS quotactl quotactl_fd file_setattr name_to_handle_at",
}
_OPTIONAL_GROUPS = {
    "mqueue": "mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr",
    "sysv_ipc": "msgget msgsnd msgrcv msgctl semget semop semtimedop semctl shmget shmat shmdt shmctl",
    "MSG_OOB": "MSG_OOB",
    "MAP_GROWSDOWN": "MAP_GROWSDOWN",
}
_GROUPS = _FIXED_GROUPS | _LIFTABLE_GROUPS | _OPTIONAL_GROUPS

_FIXED = frozenset(" ".join(_FIXED_GROUPS.values()).split())
BUILT_IN_DENIALS = _FIXED.union(" ".join(_LIFTABLE_GROUPS.values()).split())


@cache
def _known() -> frozenset[str]:
    with open(os.path.join(os.path.dirname(__file__), "syscall_names.txt")) as listing:
        return BUILT_IN_DENIALS.union(listing.read().split(), _GROUPS)


def members(name: str) -> list[str]:
    """Return the calls that a name or a group stands for."""
    if name not in _known():
        raise ValueError("unknown system call" + suggestion(name, _known()))
    return _GROUPS.get(name, name).split()


def _deniable(name: str) -> list[str]:
    if name == "execve":
        raise ValueError('no command could start; use exec rules, or meta.default_action = "deny"')
    return members(name)


def _liftable(name: str) -> list[str]:
    if name in ("unshare", "clone") or not _FIXED.isdisjoint(members(name)):
        raise ValueError("the sandbox's own guarantees rest on denying it, so it cannot be allowed")
    return members(name)


def read_syscalls(sources: Sequence[Source]) -> frozenset[str]:
    """Return every denied call.

    ``allow`` lifts the built-in list and weaker sources, never its own source's ``deny``.
    """
    denied = BUILT_IN_DENIALS
    for table in sections(sources, "syscalls"):
        denied = denied.difference(*table.each("allow", _liftable)).union(*table.each("deny", _deniable))
    return denied
