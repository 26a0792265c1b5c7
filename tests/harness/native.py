"""Run a box's enforcer with another build of the native broker, and see what that serves by itself."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.harness import sanitizers
from tests.harness.box import wait_until
from tests.harness.machine import system
from tests.harness.processes import descendants

__all__ = ["sanitized"]

PYTHON_BROKER = ("--without", "native_broker")
NO_NAMESPACES = ("--without", "userns")


@contextlib.contextmanager
def replaced_by(box, program):
    """Mount a file over the installed native broker. The mount is this test process's own."""
    (installed,) = box.command.parents[1].glob("lib/*/site-packages/enforcer/data/native/enforcer-broker")
    system("mount", "--bind", program, installed)
    try:
        yield
    finally:
        system("umount", "--lazy", installed)


@pytest.fixture
def sanitized(user_box, scratch):
    """The rootless box, with a native broker that a sanitizer's finding ends, and the run with it."""
    if not (program := scratch / "sanitized-broker").exists():
        sanitizers.build(program, *sanitizers.NATIVE.glob("*.c"))
    with replaced_by(user_box, program):
        yield user_box


def native_broker(run):
    """Return the pid of a run's native broker."""
    (pid,) = (pid for pid, line in descendants(run.pid).items() if line.startswith("enforcer-broker "))
    return pid


@contextlib.contextmanager
def supervisor_stopped(run):
    """Every call that Python serves passes through the supervisor, so a call that ends meanwhile was native."""
    os.kill(run.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: "\nState:\tT" in Path(f"/proc/{run.pid}/status").read_text())
        yield
    finally:
        os.kill(run.pid, signal.SIGCONT)
