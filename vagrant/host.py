"""The machine that runs the guests: its directories, its tools and its accelerator."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from vagrant.errors import MatrixError

CHECKOUT = Path(__file__).resolve().parents[1]
BUILD = (CHECKOUT / "build").resolve()  # a guest mounts its share before it can follow a link
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def tool(name: str) -> str:
    if found := shutil.which(name, path=PATH):
        return found
    raise MatrixError(f"{name} is not installed; run `make guest-setup`, or `make vagrant-setup` for Vagrant")


def call(name: str, *arguments: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    """Run a tool that must succeed, and return its output."""
    line, environment = [tool(name), *arguments], os.environ | {"PATH": PATH}
    done = subprocess.run(line, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise MatrixError(f"{name} {' '.join(map(str, arguments))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Let one process at a time build in a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def has_kvm() -> bool:
    """/dev/kvm also exists on paravirtual hosts, which cannot run a stock kernel: the processor has to help."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return bool(flags & {"vmx", "svm"}) and os.access("/dev/kvm", os.R_OK | os.W_OK)
