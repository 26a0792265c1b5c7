"""The harness, with the enforcer installed from the wheel that `make dist` builds for this machine."""

import os
import platform

import pytest

from tests.e2e.conftest import *  # noqa: F403
from tests.harness.install import install
from tests.harness.machine import CHECKOUT, PATH, system


@pytest.fixture(scope="session")
def dist(scratch):
    assert (CHECKOUT / "build/zig/installed").exists(), "run `make test-dist`"
    cache = os.environ.get("ZIG_GLOBAL_CACHE_DIR", str(CHECKOUT / "build/zig/cache"))
    ready = [f"--assume-old={name}" for name in (".venv/developing", "build/zig/installed")]
    variables = {"PATH": PATH, "ZIG_GLOBAL_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": "1"}
    system("make", *ready, "dist", f"DIST={scratch}/dist", cwd=CHECKOUT, env=variables)
    return scratch / "dist"


@pytest.fixture(scope="session")
def command(scratch, dist):
    return install(next(dist.glob(f"*_{platform.machine()}.whl")), scratch / "venv")
