import tempfile
from pathlib import Path

import pytest

from enforcer.core.ebpf.layout import LSM_LAYER


@pytest.fixture(scope="module")
def layers():
    return [LSM_LAYER]


@pytest.fixture
def work():
    """A workspace on a mount of its own, so that every path crosses some."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        (Path(directory) / "work").mkdir()
        yield Path(directory) / "work"
