"""Build the native broker into the wheel, with the system's C compiler. Without one, the wheel goes without it."""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FLAGS = ("-std=gnu11", "-O2", "-static", "-pthread", "-s")


class NativeBrokerHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux":
            return
        self._directory = tempfile.TemporaryDirectory()
        program = Path(self._directory.name, "enforcer-broker")
        sources = sorted(Path(self.root, "native").glob("*.c"))
        try:
            subprocess.run([*shlex.split(os.environ.get("CC", "cc")), *FLAGS, *sources, "-o", program], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"the native broker was not built, so file rules will be slower: {error}")
            return
        build_data["force_include"][str(program)] = "enforcer/data/native/enforcer-broker"
        build_data |= {"pure_python": False, "tag": f"py3-none-linux_{platform.machine()}"}
