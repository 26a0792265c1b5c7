"""The engine's tests use a home of their own, so they never meet a real run's pins or cgroups."""

import os
import shutil

import pytest

from enforcer.core.ebpf.engine import Engine
from enforcer.core.ebpf.layout import CGROUP_LAYER
from enforcer.core.ebpf.unload import unload
from enforcer.core.state.cache import Cache


@pytest.fixture(scope="session")
def bpf_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("bpf-cache"))


def _own_home():
    name = f"enforcer-test-{os.urandom(4).hex()}"
    yield name
    left = unload(name).in_use
    assert not left
    shutil.rmtree(f"/run/{name}")


shared_home = pytest.fixture(_own_home, scope="session", name="shared_home")
fresh_home = pytest.fixture(_own_home, name="fresh_home")


@pytest.fixture(scope="module")
def layers():
    return [CGROUP_LAYER]


@pytest.fixture(scope="module")
def engine(bpf_cache, shared_home, layers):
    opened = Engine(Cache(bpf_cache), layers, name=shared_home)
    assert opened.layers == layers, opened.missing
    yield opened
    opened.close()


@pytest.fixture
def run(engine):
    registered = engine.register()
    yield registered
    registered.close()
