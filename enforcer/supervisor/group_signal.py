"""``kill(0, ...)`` where Landlock cannot scope signals.

The command shares the enforcer's process group, so that a terminal treats the two as one job. A pid namespace
hides every outside process but does not stop a signal to one's own group, so the supervisor delivers that
signal itself, to the members that are inside.
"""

import contextlib
import ctypes
import errno
import os
import signal

from enforcer.linux import procfs
from enforcer.linux.seccomp import Listener, Notification


def signal_own_group(listener: Listener, call: Notification, root: int) -> None:
    number = ctypes.c_int(call.arguments[1]).value
    try:
        group = procfs.parent_and_group(call.pid)[1]
    except OSError:
        listener.answer(call, errno.ESRCH)
        return
    if group != os.getpgrp():  # a group made inside; ours has no number there, so it cannot be rejoined
        listener.proceed(call)
    elif not 0 <= number < signal.NSIG:
        listener.answer(call, errno.EINVAL)
    else:
        # Signal first, as the kernel does: a caller that is to die must not run on.
        _deliver(number, root)
        listener.answer(call, 0)


def _deliver(number: int, root: int) -> None:
    proc = os.open("proc", os.O_RDONLY, dir_fd=root)
    try:
        for name in os.listdir(proc):
            if name.isdigit() and name != "1":
                with contextlib.suppress(OSError):
                    _deliver_to(name, proc, number)
    finally:
        os.close(proc)


def _deliver_to(name: str, proc: int, number: int) -> None:
    member = os.open(name, os.O_RDONLY, dir_fd=proc)
    try:
        if procfs.parent_and_group(f"self/fd/{member}")[1] == 0:  # its group's leader is outside
            signal.pidfd_send_signal(member, number)
    finally:
        os.close(member)
