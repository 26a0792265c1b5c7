"""A /tmp that holds only what one test puts there."""

import tempfile
from pathlib import Path

import pytest

from tests.harness.machine import system

__all__ = ["host_tmp"]


@pytest.fixture
def host_tmp(scratch):
    """It is mounted in the test process's own namespace, and lies on a disk, which gives inode numbers out again."""
    directory = Path(tempfile.mkdtemp(prefix="enforcer-tests.", dir="/var/tmp"))
    directory.chmod(0o1777)
    system("mount", "--bind", directory, "/tmp")
    yield Path("/tmp")
    system("umount", "--lazy", "/tmp")
    system("rm", "-rf", directory)
