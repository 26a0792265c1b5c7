"""Find out which layers this host has, by using each one."""

import os
import sys
from collections.abc import Callable, Iterable

from enforcer.plan.host import BPF_CGROUP, BPF_LSM, LANDLOCK, LAYERS, NFTABLES, SECCOMP_NOTIFY, USERNS, Host, Layer
from enforcer.store.cache import Cache

_WORKING = {
    USERNS: "user, mount, pid, ipc and network namespaces",
    NFTABLES: "redirects inside the sandbox's own network namespace",
    SECCOMP_NOTIFY: "the exec gate",
}


def unsupported() -> str:
    """Why nothing can be enforced on this system, if that is so."""
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    from enforcer.linux.libc import MACHINE, MACHINES

    return "" if MACHINE in MACHINES and sys.maxsize > 2**32 else f"the sandbox needs 64-bit {' or '.join(MACHINES)}"


def hopeful_host(without: Iterable[str]) -> Host:
    """The host, taking on trust the layers that cost a process to try. A launch finds out as it uses them."""
    if reason := unsupported():
        return Host(dict.fromkeys(LAYERS, Layer(False, reason)))
    from enforcer.linux import landlock

    layers = dict.fromkeys((BPF_LSM, BPF_CGROUP), Layer(False, "this version does not use eBPF"))
    try:
        abi = landlock.abi()
        layers[LANDLOCK] = Layer(True, f"ABI {abi}")
    except OSError as error:
        abi, layers[LANDLOCK] = 0, Layer(False, os.strerror(error.errno or 0))
    host = Host(layers | {name: Layer(True, detail) for name, detail in _WORKING.items()}, abi)
    for name in without:
        host = host.without(name, "turned off by --without")
    return host


def probed_host(without: Iterable[str], cache: Cache) -> Host:
    host = hopeful_host(without)
    if unsupported():
        return host
    from enforcer.sandbox import trials

    attempts: dict[str, Callable[[Cache], str]] = {
        LANDLOCK: trials.try_landlock,
        USERNS: trials.try_namespaces,
        NFTABLES: trials.try_nftables,
        SECCOMP_NOTIFY: trials.try_gate,
    }
    for name, attempt in attempts.items():
        if host.has(name) and (failure := attempt(cache)):
            host = host.without(name, failure)
    return host
