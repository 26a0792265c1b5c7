"""Keep a job that ends from failing a shell's trapped calls.

Before Linux 7.4, a signal fails a trapped call that has not been received yet, unless its handler has SA_RESTART.
Dash's and BusyBox's handler for SIGCHLD lacks that, and they take a failed open for a glob that matches nothing.
Neither needs SIGCHLD to interrupt a call, since they wait for it in sigsuspend, so the flag is added for them.
"""

import contextlib
import os
import struct

from enforcer.core.base import paths
from enforcer.core.linux import memory
from enforcer.core.linux.syscall_source import Notification, SyscallSource

CALL = "rt_sigaction"

_SHELLS = ("dash", "ash", "sh", "busybox")
_FLAGS_OFFSET = 8  # in the kernel's struct sigaction, of which the C library has just made a copy
_SA_RESTART = 0x10000000


def restart_after_sigchld(source: SyscallSource, call: Notification) -> None:
    """Let a process set its handler for SIGCHLD; if it is such a shell, with SA_RESTART."""
    with contextlib.suppress(OSError, OverflowError):
        if paths.base(os.readlink(f"/proc/{call.pid}/exe")) in _SHELLS:
            address = call.arguments[1] + _FLAGS_OFFSET
            flags = memory.Memory(call.pid).word(address)
            if source.waiting(call.id):
                memory.write(call.pid, address, struct.pack("Q", flags | _SA_RESTART))
    source.proceed(call.id)
