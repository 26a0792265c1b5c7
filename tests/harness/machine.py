"""A throwaway machine for one test process: its own mounts, an ordinary user, and a network with no route out."""

import contextlib
import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
USER, UID = "tester", 4242
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000


def system(*command, **options):
    """Run a set-up step that must succeed, and return its output."""
    options.setdefault("env", {"PATH": PATH})
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


@contextlib.contextmanager
def isolated():
    """Move this process into new namespaces, and yield a scratch directory that every user can enter.

    It is not under /tmp, which the profiles replace. Changes to /etc and to root's state and cache vanish too.
    """
    assert os.geteuid() == 0, "the end-to-end tests need root; `make test` uses sudo"
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.unshare(_CLONE_NEWNS | _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
    system("mount", "--make-rprivate", "/")
    system("ip", "link", "set", "lo", "up")
    scratch = Path(tempfile.mkdtemp(prefix="enforcer-tests.", dir="/var/tmp"))
    try:
        system("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", scratch)
        for tree in ("/etc", "/var/lib", "/var/cache"):
            overlay(tree, scratch / "overlays" / Path(tree).name)
        with open("/etc/passwd", "a") as users, open("/etc/group", "a") as groups:
            users.write(f"{USER}:x:{UID}:{UID}::{scratch}/home:/bin/sh\n")
            groups.write(f"{USER}:x:{UID}:\n")
        yield scratch
    finally:
        subprocess.run(["umount", "--lazy", scratch], check=False)
        scratch.rmdir()


def overlay(tree, changes):
    for name in ("upper", "work"):
        (changes / name).mkdir(parents=True)
    options = f"lowerdir={tree},upperdir={changes}/upper,workdir={changes}/work"
    system("mount", "-t", "overlay", "-o", options, "overlay", tree)
