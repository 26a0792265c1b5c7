"""Clean up after a run that has no namespaces to take its processes and files with them."""

import contextlib
import os
import stat
from collections.abc import Container

from enforcer.core.linux import procfs
from enforcer.core.startup.light import signal

_DEEP = 2048  # bytes of path, well short of the most that a call takes


def leave_the_job() -> None:
    """Move to a new process group, so that SIGKILL to the whole job leaves somebody to clean up.

    Not where that group leads a terminal's session: with a parent outside it, Ctrl-Z would stop it for good.
    """
    if os.getpgrp() == os.getsid(0):
        with contextlib.suppress(OSError):
            os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
            return
    os.setpgid(0, 0)


def end_descendants(spare: Container[int] = ()) -> None:
    """For a subreaper: kill each child, whose own children then become ours, until there are none."""
    while children := [pid for pid in procfs.children() if pid not in spare]:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def signals_are_scoped(outsider: int) -> bool:
    """Return whether Landlock really keeps our signals from a process of the same user outside our domain."""
    try:
        os.kill(outsider, 0)
    except PermissionError:
        return True
    return False


def end_domain() -> None:
    """Kill all else in our Landlock domain at one stroke. Only if ``signals_are_scoped``."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(-1, signal.SIGKILL)


def remove_tree(path: str) -> None:
    """Remove a tree, whatever modes the sandbox left. Nothing of the run is alive, so nothing can be swapped."""
    pending = [path]
    while pending:
        try:
            if not stat.S_ISDIR(os.lstat(pending[-1]).st_mode):
                os.unlink(pending.pop())
                continue
            os.chmod(pending[-1], 0o700)
            if len(os.fsencode(pending[-1])) > _DEEP:
                os.rename(pending[-1], nearer := f"{path}/{os.urandom(8).hex()}")
                pending[-1] = nearer
            if names := os.listdir(pending[-1]):
                pending += [f"{pending[-1]}/{name}" for name in names]
            else:
                os.rmdir(pending.pop())
        except OSError:
            return
