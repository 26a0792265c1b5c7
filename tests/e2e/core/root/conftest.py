"""Root mode. The tests in lsm/ need BPF LSM, so `make test` names them to a guest."""

from pathlib import Path

import pytest

from enforcer.core.ebpf.dirs import find_dirs
from tests.harness.layers import LAYERS


@pytest.fixture
def cgroup_box(user_box):
    user_box.layer = LAYERS["root-cgroup"]
    return user_box


@pytest.fixture
def lsm_box(user_box):
    user_box.layer = LAYERS["root-lsm"]
    return user_box


@pytest.fixture
def cgroup_of():
    """The directory of a process's cgroup."""
    top = Path(find_dirs("enforcer").cgroups).parent
    return lambda pid: top / Path(f"/proc/{pid}/cgroup").read_text().partition("0::/")[2].strip()
