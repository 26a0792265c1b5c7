import sys

import pytest

from enforcer.core.state.cache import Cache
from enforcer.features.toolchains.discovery import discover
from enforcer.features.toolchains.host_config import HostConfig


class Home:
    """A home directory with a workspace in it, and no tool on PATH. The machine's own settings are not trusted."""

    def __init__(self, path):
        self.path = path
        self.workspace = path / "project"

    def write(self, name, content):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def discover(self, toolchain, **variables):
        environment = {"PATH": f"{self.path}/tools/bin", **variables}
        writable = [str(self.workspace), "/etc", "/usr", sys.prefix, sys.base_prefix]
        host_config = HostConfig(str(self.path), environment, writable, "/box", Cache(f"{self.path}/cache"))
        found = discover(toolchain, host_config)
        found.notices = [notice for notice in found.notices if not notice.startswith("/etc/")]
        return found

    def urls(self, toolchain, **variables):
        return [registry.url for registry in self.discover(toolchain, **variables).registries]


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path.resolve())
