"""The files that every program needs, and those that no sandbox may touch."""

import os
import stat

from enforcer.core.base.safe_fs import read_regular
from enforcer.core.linux import procfs

BOOTSTRAP_READS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/proc"),
    *("/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld.so.preload", "/etc/alternatives"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", "/etc/crypto-policies"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts", "/etc/host.conf", "/etc/resolv.conf"),
    *("/etc/gai.conf", "/etc/services", "/etc/protocols", "/etc/os-release"),
    *("/etc/localtime", "/etc/timezone", "/etc/locale.alias", "/etc/locale.conf", "/etc/terminfo", "/etc/inputrc"),
    *("/etc/gitconfig", "/sys/devices/system/cpu"),
)
BOOTSTRAP_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")

_KERNEL_FILES = (
    *("/proc/kcore", "/proc/kallsyms", "/proc/kmsg", "/proc/keys", "/proc/key-users", "/proc/sysrq-trigger"),
    *("/proc/timer_list", "/proc/sched_debug", "/proc/latency_stats", "/proc/slabinfo", "/proc/vmallocinfo"),
    *("/proc/kpagecount", "/proc/kpageflags", "/proc/kpagecgroup", "/proc/acpi", "/proc/scsi"),
    *("/sys/firmware", "/sys/kernel/debug", "/sys/kernel/tracing", "/sys/kernel/security", "/sys/fs/bpf"),
    *("/sys/fs/pstore", "/sys/devices/virtual/powercap", "/dev/mqueue"),
)
_MEMORY_DEVICES = frozenset(("mem", "kmem", "port", "kmsg", "snapshot", "cpu", "bsg", "mapper", "loop-control"))
_CONSOLE_DEVICES = ("vcs", "tty", "nvme", "ng", "sg")  # each followed by a number
_KERNEL_FILESYSTEMS = ("proc", "sysfs", "cgroup", "cgroup2", "bpf", "debugfs", "tracefs", "devtmpfs", "binfmt_misc")


def kernel_files(devices_open: bool, all_open: bool) -> list[str]:
    """Return the files that show or control the host. Landlock closes most unless a policy opens /dev, or all."""
    found = list(_KERNEL_FILES)
    if devices_open:
        with os.scandir("/dev") as entries:
            found += [entry.path for entry in entries if _is_raw_device(entry) and os.access(entry, os.R_OK)]
    # In a second /proc, as a chroot has, "self" would lead a caller to the broker's own memory.
    closed = _KERNEL_FILESYSTEMS if all_open else ("proc",)
    return found + [
        mount.path
        for mount in procfs.mounts()
        if mount.filesystem in closed and mount.path.split("/")[1] not in ("proc", "sys", "dev")
    ]


def _is_raw_device(entry: os.DirEntry[str]) -> bool:
    """Return whether a device is a disk, memory or another's terminal: each is a way round every file rule."""
    if entry.is_symlink():
        return False
    numbered = entry.name.startswith(_CONSOLE_DEVICES) and entry.name.rstrip("0123456789aun") in _CONSOLE_DEVICES
    return entry.name in _MEMORY_DEVICES or (numbered and entry.name != "tty") or stat.S_ISBLK(entry.stat().st_mode)


def ssh_snippets() -> dict[str, str]:
    """Return the files that ssh's system configuration includes, with their text.

    ssh refuses one that is neither root's nor the user's, and in a rootless sandbox root's files are nobody's.
    """
    directory = "/etc/ssh/ssh_config.d"
    pending = [f"{directory}/{name}" for name in os.listdir(directory)] if os.access(directory, os.R_OK) else []
    found: dict[str, str] = {}
    while pending:
        path = pending.pop()
        if path not in found and (content := read_regular(os.path.realpath(path), 1 << 16)):
            found[path] = os.fsdecode(content)
            lines = (line.split() for line in found[path].splitlines())
            pending += [
                name for words in lines if words[:1] == ["Include"] for name in words[1:] if name.startswith("/")
            ]
    return found
