"""Where the engine keeps things on a host: its locks, its pins and its cgroups.

Every version of the enforcer shares this layout, so that each can clean up after the others:

    RUNTIME/load, RUNTIME/registry     locks, taken in this order: on pins, and on cgroups and slots
    RUNTIME/BUILD.use                  locked, shared, by whoever has the build open
    PINS/BUILD/{maps,LAYER}/           a layer's directory has its name only once a real denial has proved it
    CGROUP2/NAME/BUILD-RANDOM/         one run, locked by its launcher for as long as that lives
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.core.base import safe_fs
from enforcer.core.ebpf.errors import NO_CGROUP, UnavailableError
from enforcer.core.linux import cgroup, procfs
from enforcer.core.linux.libc import syscall

_SYSTEM_BPFFS = "/sys/fs/bpf"
_MS_NOSUID_NODEV_NOEXEC = 14
_SWEEP_TIMEOUT = 0.2


class BpfDirs(NamedTuple):
    """The directories of the engine's locks, pins and cgroups."""

    runtime: str
    pins: str
    cgroups: str
    cgroup_root: int  # the id of the hierarchy's root as seen from here; a container sees another

    @property
    def private_bpffs(self) -> str:
        return f"{self.runtime}/bpf"

    def lock(self, name: str, operation: int = fcntl.LOCK_EX) -> int:
        fd = safe_fs.open_file(f"{self.runtime}/{name}", os.O_RDONLY | os.O_CREAT)
        try:
            fcntl.flock(fd, operation)
        except OSError:
            os.close(fd)
            raise
        return fd

    @contextlib.contextmanager
    def locked(self, name: str, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
        fd = self.lock(name, operation)
        try:
            yield
        finally:
            os.close(fd)

    def prepare_pins(self) -> None:
        """Make the directory for pins, and mount a private bpffs there if need be. Hold the load lock."""
        if self.pins == self.private_bpffs and not os.path.ismount(self.pins):
            os.makedirs(self.pins, 0o700, exist_ok=True)
            syscall("mount", b"enforcer", os.fsencode(self.pins), b"bpf", _MS_NOSUID_NODEV_NOEXEC, b"mode=0700")
        os.makedirs(self.pins, 0o700, exist_ok=True)

    def sweep_cgroups(self) -> dict[str, int]:
        """End the runs whose launchers have died, and return the remaining cgroups' ids. Hold the registry lock."""
        remaining = {}
        for entry in subdirectories(self.cgroups):
            try:
                fd = os.open(entry.path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if cgroup.remove(entry.path, _SWEEP_TIMEOUT):
                    continue
            except BlockingIOError:
                pass
            finally:
                os.close(fd)
            remaining[entry.name] = entry.inode()
        return remaining


def subdirectories(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if entry.is_dir()]
    except FileNotFoundError:
        return []


def remove_pins(directory: str) -> None:
    for above, _, names in os.walk(directory, topdown=False):
        for name in names:
            os.unlink(f"{above}/{name}")
        os.rmdir(above)


def find_dirs(name: str) -> BpfDirs:
    """Choose the directories from what is mounted, and make the runtime directory."""
    mounts = procfs.mounts()
    hierarchy = next((mount.path for mount in mounts if mount.filesystem == "cgroup2"), None)
    if hierarchy is None:
        raise UnavailableError(NO_CGROUP, "cgroup v2 is not mounted; mount it, as in `mount -t cgroup2 none DIR`")
    runtime = f"/run/{name}"
    os.makedirs(runtime, 0o700, exist_ok=True)
    bpffs = {mount.path for mount in mounts if mount.filesystem == "bpf"}
    private = f"{runtime}/bpf" in bpffs or _SYSTEM_BPFFS not in bpffs
    pins = f"{runtime}/bpf" if private else f"{_SYSTEM_BPFFS}/{name}"
    return BpfDirs(runtime, pins, f"{hierarchy}/{name}", os.stat(hierarchy).st_ino)
