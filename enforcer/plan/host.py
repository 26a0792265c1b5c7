"""What a host can enforce."""

from typing import NamedTuple

BPF_LSM, BPF_CGROUP, LANDLOCK, USERNS, NFTABLES, SECCOMP_NOTIFY = LAYERS = (
    *("bpf_lsm", "bpf_cgroup", "landlock", "userns", "nftables", "seccomp_notify"),
)

# The Landlock ABI that first has each.
ABI_RENAME = 2
ABI_SCOPES = 6
ABI_UNIX_SOCKETS = 9


class Layer(NamedTuple):
    available: bool
    detail: str


class Host(NamedTuple):
    layers: dict[str, Layer]
    landlock_abi: int = 0

    def has(self, name: str) -> bool:
        return self.layers[name].available

    def lack(self, name: str) -> str:
        return f"needs {name} ({self.layers[name].detail})"

    def without(self, name: str, detail: str) -> "Host":
        layers = self.layers | {name: Layer(False, detail)}
        if name == USERNS and self.has(NFTABLES):
            layers[NFTABLES] = Layer(False, "there is no network namespace to hold the rules")
        return Host(layers, 0 if name == LANDLOCK else self.landlock_abi)
