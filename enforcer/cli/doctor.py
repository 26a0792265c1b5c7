"""``enforcer doctor``."""

import json
import os
import sys

from enforcer import __version__
from enforcer.api.load import PolicyOptions, open_context
from enforcer.console.options import add_without_option, layers_without
from enforcer.console.parser import Parser
from enforcer.core.base.errors import UsageError
from enforcer.core.base.text import printable
from enforcer.core.plan.host import ABI_SCOPES, ABI_UNIX_SOCKETS, LANDLOCK, NFTABLES, SECCOMP_NOTIFY, USERNS, Host
from enforcer.core.sandbox.probe import host as probe_host
from enforcer.core.state.dirs import MANDATE

_EXAMPLES = """\
  enforcer doctor
  enforcer doctor --json | jq .layers.landlock
  sudo enforcer doctor --unload"""
_ADVICE = {
    LANDLOCK: "Without Landlock the broker sees every open, which is slower. It needs Linux 5.13 or later, "
    "with `landlock` in the lsm= boot parameter.",
    USERNS: "Without user namespaces the broker sees every open, which is slower, and /tmp is not private. Check the "
    "sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, or start the enforcer with sudo. "
    "A container must allow namespaces and leave /proc unmasked.",
    NFTABLES: "Clients that ignore proxy variables need nftables: "
    "`sudo modprobe -a nf_tables nft_chain_nat nft_redir nft_reject_inet`.",
    SECCOMP_NOTIFY: "Exec rules need a seccomp listener. A chain of processes can have only one, so the enforcer "
    "cannot be started inside another sandbox that holds it.",
}
_ABI_ADVICE = {
    ABI_SCOPES: "Linux 6.12 lets Landlock keep signals and abstract sockets inside; until then the supervisor does.",
    ABI_UNIX_SOCKETS: f"Landlock ABI {ABI_UNIX_SOCKETS} closes the host's sockets; until then connect is brokered.",
}
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_APPARMOR_ADVICE = """\
If AppArmor restricts user namespaces, as on Ubuntu 24.04 ({switch} is 1),
save this as /etc/apparmor.d/enforcer and run `sudo apparmor_parser -r /etc/apparmor.d/enforcer`:

abi <abi/4.0>,
include <tunables/global>
profile enforcer "{command}" flags=(unconfined) {{
  userns,
}}"""


def main(arguments: list[str]) -> int:
    parser = Parser(
        "doctor", "[--json] [--unload]", "Show what this host can enforce, by trying each layer.", _EXAMPLES
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--unload", action="store_true", help="root only: remove the eBPF programs that no run uses")
    add_without_option(parser)
    options = parser.parse_args(arguments)
    if options.unload:
        return _unload(options.json)
    run_context = open_context(PolicyOptions())
    host = probe_host.probed_host(layers_without(options), run_context.cache, retry=True)
    mandate = run_context.loader.describe_mandate(run_context.context) if run_context.loader else None
    system = os.uname()
    if options.json:
        layers = {name: layer._asdict() for name, layer in host.layers.items()}
        report = {"version": __version__, "kernel": system.release, "machine": system.machine, "layers": layers}
        print(
            json.dumps(
                report | {"landlock_abi": host.landlock_abi, "advice": _advice(host), "mandate": mandate}, indent=2
            )
        )
        return 0
    print(f"enforcer {__version__} on {system.sysname} {system.release} {system.machine}\n")
    for name, layer in host.layers.items():
        print(f"{name:16}{'yes' if layer.available else 'no':5}{layer.detail}")
    print(f"{'mandate':16}{'yes' if mandate else 'no':5}{printable(mandate or f'there is no {MANDATE}')}")
    for line in _advice(host):
        print(f"\n{line}")
    return 0


def _unload(as_json: bool) -> int:
    if probe_host.unsupported() or os.geteuid() != 0:
        raise UsageError("only root on Linux can use --unload")
    from enforcer.core.ebpf.errors import UnavailableError
    from enforcer.core.ebpf.unload import Unloaded, unload

    try:
        result = unload()
    except UnavailableError:  # then nothing was ever loaded
        result = Unloaded([], [])
    text = f"unloaded {len(result.removed)} sets of programs; {len(result.in_use)} still in use"
    print(json.dumps(result._asdict()) if as_json else text)
    return 0


def _advice(host: Host) -> list[str]:
    if reason := probe_host.unsupported():
        return [f"Only `check` and `why` work here: {reason}."]
    missing = [text for name, text in _ADVICE.items() if not host.has(name)]
    if not host.has(USERNS):
        missing.append(_APPARMOR_ADVICE.format(switch=_APPARMOR_SWITCH, command=os.path.realpath(sys.argv[0])))
    return missing + [text for abi, text in _ABI_ADVICE.items() if 0 < host.landlock_abi < abi]
