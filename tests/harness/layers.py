"""The ways of enforcing a policy that the conformance suite runs on. A new layer is a new row."""

from dataclasses import dataclass

_USUAL = frozenset({"landlock", "userns", "seccomp_notify"})
_ABOUT_CGROUPS = "network|keys|routes|lifetime|limits|isolation"
_NOT_ABOUT_NETWORK_OR_EXEC_KEYS = "^(?!test_(network|exec_keys))"


@dataclass(frozen=True)
class Layer:
    name: str
    as_root: bool = False  # who starts the enforcer; the command always runs as the ordinary user
    flags: tuple[str, ...] = ()
    uses: frozenset[str] = _USUAL  # checked in every confined run
    differs_in: str = ""  # a pattern for the modules in which it is not another layer's twin; `--layer` runs the rest


LAYERS = {
    layer.name: layer
    for layer in (
        Layer("rootless"),
        Layer("root", as_root=True, flags=("--without", "bpf"), differs_in=_ABOUT_CGROUPS),
        Layer("root-cgroup", as_root=True, flags=("--without", "bpf_lsm"), uses=_USUAL | {"bpf_cgroup"}),
        Layer("root-lsm", as_root=True, uses=frozenset({"bpf_lsm", "bpf_cgroup", "userns", "seccomp_notify"})),
        Layer("exact", flags=("--exact",), differs_in=_NOT_ABOUT_NETWORK_OR_EXEC_KEYS),
        Layer(
            "no-landlock",
            flags=("--without", "landlock"),
            uses=frozenset({"userns", "seccomp_notify"}),
            differs_in=_NOT_ABOUT_NETWORK_OR_EXEC_KEYS,
        ),
        Layer("no-userns", flags=("--without", "userns"), uses=frozenset({"landlock", "seccomp_notify"})),
    )
}
DEFAULT = tuple(name for name in LAYERS if name != "root-lsm")  # which `make test-kernels` runs
