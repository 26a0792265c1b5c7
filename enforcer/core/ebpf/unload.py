"""Take out of the kernel what no run uses, whichever version of the enforcer put it there."""

import contextlib
import fcntl
import os
from typing import NamedTuple

from enforcer.core.ebpf.dirs import BpfDirs, find_home, remove_pins, subdirectories
from enforcer.core.ebpf.engine import NAME
from enforcer.core.linux.libc import last_error, libc

_MNT_DETACH = 2


class Unloaded(NamedTuple):
    removed: list[str]  # builds
    in_use: list[str]


def unload(name: str = NAME) -> Unloaded:
    """Needs root. Stale runs are ended, and remembered failures forgotten."""
    home = find_home(name)
    result = Unloaded([], [])
    with home.locked("load"), home.locked("registry"):
        running = {run.partition("-")[0] for run in home.sweep_cgroups()}
        for build in (entry.name for entry in subdirectories(home.pins)):
            # The runs of a build from another cgroup namespace cannot be seen from here.
            idle = build not in running and build.endswith(f"_{home.cgroup_root}")
            (result.removed if idle and _remove(home, build) else result.in_use).append(build)
        for note in os.listdir(home.runtime):
            if note.endswith(".failed"):
                os.unlink(f"{home.runtime}/{note}")
        if not running:
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(home.cgroups)
        if not result.in_use:
            if os.path.ismount(home.pins) and libc.umount2(os.fsencode(home.pins), _MNT_DETACH):
                raise last_error("umount2")
            remove_pins(home.pins)
    return result


def _remove(home: BpfDirs, build: str) -> bool:
    try:
        with home.locked(f"{build}.use", fcntl.LOCK_EX | fcntl.LOCK_NB):
            remove_pins(f"{home.pins}/{build}")
    except BlockingIOError:
        return False
    return True
