"""Build the native broker: into the wheel, or into native/ for an editable install.

It is built with the system's C compiler, `$CC` or `cc`. If that fails, the install goes on without it.

ENFORCER_REQUIRE_NATIVE=1 makes that failure an error.
ENFORCER_WHEEL_MACHINE=x86_64 or aarch64 builds a wheel for every Linux on that machine, with the package ziglang.
"""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAM = "enforcer-broker"
FLAGS = ("-std=gnu11", "-O2", "-pthread", "-s")
MACHINES = ("x86_64", "aarch64")
# A static program needs no C library, so it suits both families.
PORTABLE_PLATFORMS = ("manylinux2014", "manylinux_2_17", "musllinux_1_1")


class NativeBrokerHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        machine = os.environ.get("ENFORCER_WHEEL_MACHINE", "")
        if machine and machine not in MACHINES:
            self.app.abort(f"ENFORCER_WHEEL_MACHINE is {machine!r}; choose from {', '.join(MACHINES)}")
        native = Path(self.root, "native")
        self._directory = tempfile.TemporaryDirectory()
        program = (native if version == "editable" else Path(self._directory.name)) / PROGRAM
        if failure := _compile(sorted(native.glob("*.c")), program, machine):
            if machine or os.environ.get("ENFORCER_REQUIRE_NATIVE") == "1":
                self.app.abort(f"cannot build the native broker: {failure}")
            self.app.display_warning(f"the native broker was not built, so file rules will be slower: {failure}")
        elif version != "editable":
            platforms = [f"{name}_{machine}" for name in PORTABLE_PLATFORMS] if machine else [_own_platform()]
            build_data["force_include"][str(program)] = f"enforcer/data/native/{PROGRAM}"
            build_data |= {"pure_python": False, "tag": f"py3-none-{'.'.join(platforms)}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._directory.cleanup()


def _own_platform() -> str:
    return f"linux_{platform.machine()}"


def _commands(machine: str) -> list[list[str]]:
    """Return the compiler's command lines, best first. Some systems, such as Fedora, have no static C library."""
    if machine:
        return [[sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-musl", "-static"]]
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    return [[*compiler, "-static"], compiler]


def _compile(sources: list[Path], program: Path, machine: str) -> str:
    """Build the program. Return why that failed, or ""."""
    program.unlink(missing_ok=True)  # an older one may not fit this version's Python
    if sys.platform != "linux" and not machine:
        return "it needs Linux"
    for command in _commands(machine):
        try:
            done = subprocess.run([*command, *FLAGS, *sources, "-o", program], stderr=subprocess.PIPE, check=False)
        except OSError as error:
            return f"{command[0]}: {error.strerror}"
        if done.returncode == 0 and program.exists():
            return ""
    return f"`{shlex.join(command)}` made no program\n{done.stderr.decode(errors='replace')}".strip()
