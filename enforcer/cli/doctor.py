"""``enforcer doctor``."""

import json
import os

from enforcer import __version__
from enforcer.cli.options import add_without_option, layers_without
from enforcer.cli.parser import Parser
from enforcer.plan.host import ABI_SCOPES, ABI_UNIX_SOCKETS, LANDLOCK, NFTABLES, SECCOMP_NOTIFY, USERNS, Host
from enforcer.sandbox import probe
from enforcer.sandbox.site import find_site

_EXAMPLES = """\
  enforcer doctor
  enforcer doctor --json | jq .layers.landlock"""
_ADVICE = {
    LANDLOCK: "File grants need Landlock: Linux 5.13 or later, with `landlock` in the lsm= boot parameter.",
    USERNS: "Nothing runs without user namespaces. Check the sysctls user.max_user_namespaces, "
    "kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, or start the enforcer with "
    "sudo. A container must allow namespaces and leave /proc unmasked.",
    NFTABLES: "Clients that ignore proxy variables need nftables: "
    "`sudo modprobe -a nf_tables nft_chain_nat nft_redir nft_reject_inet`.",
    SECCOMP_NOTIFY: "Exec rules need a seccomp listener. A chain of processes can have only one, so the enforcer "
    "cannot be started inside another sandbox that holds it.",
}
_ABI_ADVICE = {
    ABI_SCOPES: "Linux 6.12 lets Landlock close the host's abstract sockets; until then a policy needs [network].",
    ABI_UNIX_SOCKETS: f"Landlock ABI {ABI_UNIX_SOCKETS} closes host sockets that appear during a run; "
    "until then only those listening at the start are masked.",
}


def main(arguments: list[str]) -> int:
    parser = Parser("doctor", "[--json]", "Show what this host can enforce, by trying each layer.", _EXAMPLES)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_without_option(parser)
    options = parser.parse_args(arguments)
    host = probe.probed_host(layers_without(options), find_site(None, None, os.environ).cache)
    system = os.uname()
    if options.json:
        layers = {name: layer._asdict() for name, layer in host.layers.items()}
        report = {"version": __version__, "kernel": system.release, "machine": system.machine, "layers": layers}
        print(json.dumps(report | {"landlock_abi": host.landlock_abi, "advice": _advice(host)}, indent=2))
        return 0
    print(f"enforcer {__version__} on {system.sysname} {system.release} {system.machine}\n")
    for name, layer in host.layers.items():
        print(f"{name:16}{'yes' if layer.available else 'no':5}{layer.detail}")
    for line in _advice(host):
        print(f"\n{line}")
    return 0


def _advice(host: Host) -> list[str]:
    if reason := probe.unsupported():
        return [f"Only `check` and `why` work here: {reason}."]
    missing = [text for name, text in _ADVICE.items() if not host.has(name)]
    return missing + [text for abi, text in _ABI_ADVICE.items() if 0 < host.landlock_abi < abi]
