"""The ways of enforcing a policy that the conformance suite runs on. A new layer is a new row."""

from dataclasses import dataclass

_USUAL = frozenset({"landlock", "userns", "seccomp_notify"})


@dataclass(frozen=True)
class Layer:
    name: str
    as_root: bool = False  # who starts the enforcer; the command always runs as the ordinary user
    flags: tuple[str, ...] = ()
    uses: frozenset[str] = _USUAL  # checked in every confined run


LAYERS = {
    layer.name: layer
    for layer in (
        Layer("rootless"),
        Layer("root", as_root=True, flags=("--without", "bpf")),
        Layer("root-cgroup", as_root=True, flags=("--without", "bpf_lsm"), uses=_USUAL | {"bpf_cgroup"}),
        Layer("root-lsm", as_root=True, uses=frozenset({"bpf_lsm", "bpf_cgroup", "userns", "seccomp_notify"})),
        Layer("exact", flags=("--exact",)),
        Layer("no-landlock", flags=("--without", "landlock"), uses=frozenset({"userns", "seccomp_notify"})),
        Layer("no-userns", flags=("--without", "userns"), uses=frozenset({"landlock", "seccomp_notify"})),
    )
}
DEFAULT = tuple(name for name in LAYERS if name != "root-lsm")  # which `make test-kernels` runs
