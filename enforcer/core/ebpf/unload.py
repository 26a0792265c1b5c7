"""Take out of the kernel what no run uses, whichever version of the enforcer put it there."""

import contextlib
import fcntl
import os
from typing import NamedTuple

from enforcer.core.ebpf.dirs import BpfDirs, find_dirs, remove_pins, subdirectories
from enforcer.core.ebpf.engine import NAME
from enforcer.core.linux.libc import last_error, libc

_MNT_DETACH = 2


class Unloaded(NamedTuple):
    """The builds that were removed, and those that are still in use."""

    removed: list[str]  # builds
    in_use: list[str]


def unload(name: str = NAME) -> Unloaded:
    """Remove the idle builds, as root. Stale runs are ended, and remembered failures forgotten."""
    dirs = find_dirs(name)
    result = Unloaded([], [])
    with dirs.locked("load"), dirs.locked("registry"):
        running = {run.partition("-")[0] for run in dirs.sweep_cgroups()}
        for build in (entry.name for entry in subdirectories(dirs.pins)):
            # The runs of a build from another cgroup namespace cannot be seen from here.
            idle = build not in running and build.endswith(f"_{dirs.cgroup_root}")
            (result.removed if idle and _remove(dirs, build) else result.in_use).append(build)
        for note in os.listdir(dirs.runtime):
            if note.endswith(".failed"):
                os.unlink(f"{dirs.runtime}/{note}")
        if not running:
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(dirs.cgroups)
        if not result.in_use:
            if os.path.ismount(dirs.pins) and libc.umount2(os.fsencode(dirs.pins), _MNT_DETACH):
                raise last_error("umount2")
            remove_pins(dirs.pins)
    return result


def _remove(dirs: BpfDirs, build: str) -> bool:
    try:
        with dirs.locked(f"{build}.use", fcntl.LOCK_EX | fcntl.LOCK_NB):
            remove_pins(f"{dirs.pins}/{build}")
    except BlockingIOError:
        return False
    return True
