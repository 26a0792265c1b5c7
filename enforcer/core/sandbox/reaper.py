"""Clean up after a run that has no namespaces to take its processes and files with them."""

import contextlib
import os
import stat
from collections.abc import Callable, Container

from enforcer.core.base import paths
from enforcer.core.linux import mount, procfs
from enforcer.core.plan.model import Plan
from enforcer.core.startup.light import signal

_DIRECTORY = os.O_PATH | os.O_DIRECTORY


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


def remove_leftovers(plan: Plan, made: int = -1) -> None:
    """Remove the run's temporary directory, and the names in shared directories that the record ``made`` has.

    Nothing of the run may be alive. A directory stays if the host has put something into it.
    """
    if temporary := plan.scan.temporary:
        with contextlib.suppress(OSError):
            _remove(paths.parent(temporary), [paths.base(temporary)], lambda directory, name: True)
    if made >= 0 and os.fstat(made).st_size:
        from enforcer.core.broker.made_names import recorded_in

        is_ours = recorded_in(made)
        for shared in plan.view.shared:
            with contextlib.suppress(OSError):
                _remove(shared, os.listdir(shared), is_ours)


def _remove(top: str, names: list[str], is_ours: Callable[[int, str], bool]) -> None:
    """Remove those of some names that are ours, with all that is ours below them, however deep and in whatever mode."""
    here = os.open(top, _DIRECTORY)
    above: list[tuple[os.stat_result, list[str], str]] = []  # each directory, its other names, and the one entered
    try:
        while names or above:
            if not names:
                status, names, name = above.pop()
                here = _go(here, os.open("..", _DIRECTORY, dir_fd=here))
                if not os.path.samestat(status, os.fstat(here)):  # the host has moved the tree
                    return
                with contextlib.suppress(OSError):
                    os.rmdir(name, dir_fd=here)
                continue
            name = names.pop()
            with contextlib.suppress(OSError), mount.closing(mount.pin_at(here, name)) as pinned:
                if not is_ours(here, name):
                    continue
                if not stat.S_ISDIR(mode := os.fstat(pinned).st_mode):
                    os.unlink(name, dir_fd=here)
                    continue
                with contextlib.suppress(PermissionError):
                    os.chmod(f"/proc/self/fd/{pinned}", stat.S_IMODE(mode) | stat.S_IRWXU)
                below = os.listdir(f"/proc/self/fd/{pinned}/.")
                above.append((os.fstat(here), names, name))
                here, names = _go(here, os.dup(pinned)), below
    finally:
        os.close(here)


def _go(here: int, there: int) -> int:
    os.close(here)
    return there
