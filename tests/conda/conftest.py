"""The harness, with the enforcer installed on conda-forge's Python."""

import sys

import pytest

from tests.e2e.conftest import *  # noqa: F403
from tests.harness.install import build_wheel
from tests.harness.machine import CHECKOUT, system


@pytest.fixture(scope="session")
def conda_python(scratch):
    """Bound into the scratch directory, since the test's user may be unable to enter the checkout."""
    assert (CHECKOUT / "build/conda/installed").exists(), "run `make test-conda`"
    (prefix := scratch / "conda").mkdir()
    system("mount", "--bind", "-o", "ro", CHECKOUT / "build/conda", prefix)
    return prefix / "bin/python"


@pytest.fixture(scope="session")
def command(scratch, conda_python):
    prefix = scratch / "venv"
    system(conda_python, "-m", "venv", "--without-pip", "--system-site-packages", prefix)
    pip = (sys.executable, "-m", "pip", "--isolated", "--python", prefix / "bin/python", "install", "--quiet")
    system(*pip, "--no-cache-dir", "--no-index", "--no-deps", build_wheel(scratch / "dist"), umask=0o022)
    return prefix / "bin/enforcer"
