"""Turn one layer's C into code for the running kernel. Slow, so the result is cached."""

import json
import os
import re
import subprocess

from enforcer.core.ebpf import bcc_script, layout
from enforcer.core.ebpf.errors import INACTIVE, NO_BCC, NO_BTF, NOT_COMPILED, OLD_KERNEL, UnavailableError
from enforcer.core.linux import btf
from enforcer.core.state.dirs import shipped

SYSTEM_PYTHON = "/usr/bin/python3"
ACTIVATE_LSM = "add bpf to the lsm= list on the kernel's command line, and reboot"

# For each hook: its name, code, BTF id if it is an LSM's, and whether it may sleep. Then the bodies of loops.
Compiled = tuple[list[tuple[str, bytes, int, bool]], list[bytes]]

_ACTIVE_LSMS = "/sys/kernel/security/lsm"
_ENTRY = re.compile(r"^(LSM_HOOK|SLEEPABLE_LSM_HOOK|CGROUP_HOOK|LOOP_BODY)\((\w+)", re.MULTILINE)
_OFFSET = re.compile(r"\bOFF\((\w+), (\w+)\)")
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_NEWEST_HELPER = "bpf_user_ringbuf_drain"  # unused, but it marks Linux 6.1, backports included
_INSTALL_BCC = "install the distribution's package, as in `apt install python3-bpfcc` (PyPI's bcc is unrelated)"


def compile_layer(layer: str) -> Compiled:
    directory = shipped("bpf")
    source = _with_headers(directory, layout.SOURCES[layer])
    entries = _ENTRY.findall(source)
    members = set(_OFFSET.findall(source)) - {("type", "member")}
    hooks = {name: f"bpf_lsm_{name}" for macro, name in entries if macro.endswith("LSM_HOOK")}
    kernel = _kernel_types([*(structure for structure, _ in members), *hooks.values(), _NEWEST_HELPER])
    if hooks:
        _check_lsm(kernel, list(hooks.values()))
    loops = [name for macro, name in entries if macro == "LOOP_BODY"]
    macros = layout.definitions() | {f"LOOP_{name}": number for number, name in enumerate(loops)}
    for structure, member in sorted(members):
        if (offset := kernel.offset(structure, member)) is None:
            raise UnavailableError(NOT_COMPILED, f"this kernel's struct {structure} has no {member}; update enforcer")
        macros[f"OFF_{structure}__{member}"] = offset
    # bcc exports, and rewrites, only the functions of the main file. So that holds nothing but wrappers.
    lines = [f'#include "{name}"' for name in layout.SOURCES[layer]]
    lines += [f"int entry_{name}(void *context) {{ return on_{name}(context); }}" for _, name in entries]
    flags = [f"-I{directory}", *(f"-D{name}={value}" for name, value in macros.items())]
    code = _run_bcc(directory, "\n".join(lines), flags, [f"entry_{name}" for _, name in entries])
    programs = [
        (name, code[f"entry_{name}"], kernel.function(hooks.get(name, "")) or 0, macro.startswith("SLEEPABLE"))
        for macro, name in entries
        if name not in loops
    ]
    return programs, [code[f"entry_{name}"] for name in loops]


def _with_headers(directory: str, files: tuple[str, ...]) -> str:
    names, texts = list(files), []
    for name in names:
        with open(f"{directory}/{name}") as file:
            texts.append(file.read())
        names += [header for header in _INCLUDE.findall(texts[-1]) if header not in names]
    return "".join(texts)


def _kernel_types(names: list[str]) -> btf.Btf:
    try:
        with open(btf.VMLINUX, "rb") as file:
            return btf.Btf(file.read(), names)
    except (OSError, ValueError):
        raise UnavailableError(NO_BTF, f"cannot read {btf.VMLINUX}; use a kernel with CONFIG_DEBUG_INFO_BTF") from None


def _check_lsm(kernel: btf.Btf, hooks: list[str]) -> None:
    inactive = _lsm_is_known_inactive()
    if not kernel.function(_NEWEST_HELPER):
        also = f". The bpf LSM is not active either: {ACTIVATE_LSM}" if inactive else ""
        raise UnavailableError(OLD_KERNEL, f"Linux {os.uname().release} is too old; use 6.1 or newer{also}")
    if not all(map(kernel.function, hooks)):
        raise UnavailableError(OLD_KERNEL, "use a kernel that is built with CONFIG_BPF_LSM and CONFIG_SECURITY_PATH")
    if inactive:
        raise UnavailableError(INACTIVE, f"the bpf LSM is not active; {ACTIVATE_LSM}")


def _lsm_is_known_inactive() -> bool:
    try:
        with open(_ACTIVE_LSMS) as file:
            return "bpf" not in file.read().strip().split(",")
    except OSError:
        return False  # securityfs is not mounted; the probe will tell


def _run_bcc(directory: str, text: str, flags: list[str], functions: list[str]) -> dict[str, bytes]:
    try:
        done = subprocess.run(
            [SYSTEM_PYTHON, "-I", bcc_script.__file__],
            input=json.dumps({"text": text, "flags": flags, "functions": functions}),
            env={"BCC_KERNEL_SOURCE": f"{directory}/stubs", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            cwd="/",
            capture_output=True,
            text=True,
        )
    except OSError as error:
        raise UnavailableError(
            NO_BCC, f"cannot run {SYSTEM_PYTHON} for bcc: {error.strerror}; {_INSTALL_BCC}"
        ) from None
    if done.returncode == bcc_script.NO_BCC:
        raise UnavailableError(NO_BCC, f"bcc is missing; {_INSTALL_BCC}")
    if done.returncode or not done.stdout:
        errors = [line for line in done.stderr.splitlines() if "error" in line.lower()] or [f"status {done.returncode}"]
        raise UnavailableError(NOT_COMPILED, f"bcc failed ({'; '.join(errors[:3])}); it must be 0.26 or newer")
    return {name: bytes.fromhex(code) for name, code in json.loads(done.stdout).items()}
