"""The list of kernels."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from vagrant.errors import MatrixError


@dataclass(frozen=True)
class Kernel:
    name: str
    suites: tuple[str, ...]
    layers: frozenset[str]

    def offers(self, layers: frozenset[str]) -> bool:
        return layers <= self.layers


KERNELS = {
    name: Kernel(name, tuple(entry["suites"]), frozenset(entry["layers"]))
    for name, entry in tomllib.loads(Path(__file__).with_name("kernels.toml").read_text()).items()
}


def named(name: str) -> Kernel:
    if name not in KERNELS:
        raise MatrixError(f"there is no kernel {name!r} in vagrant/kernels.toml; choose from {', '.join(KERNELS)}")
    return KERNELS[name]
