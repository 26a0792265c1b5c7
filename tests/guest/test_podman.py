"""A selection of the conformance suite, with the enforcer in a real container under podman's default profile.

Podman needs cgroup v2 alone, so `make test-podman` runs this in a guest.
The container's root is this machine's own tree, and its network is the fake internet's. Controls run outside it.
"""

import os
import shutil
import tempfile
from dataclasses import replace

import pytest

from tests.e2e.core.files.test_files import test_nothing_else_can_be_read_or_changed, test_standard_streams_and_devices
from tests.e2e.core.files.test_files_limits import test_env_files_are_hidden_at_any_depth_and_in_granted_trees
from tests.e2e.core.network.test_network_modes import (
    test_a_listed_port_may_be_served_over_ipv6,
    test_the_default_profile_allows_no_host,
)
from tests.e2e.core.network.test_no_namespaces_network import (
    test_allowed_hosts_alone_are_reached_by_any_client,
    test_its_own_servers_work_and_the_hosts_stay_closed,
)
from tests.e2e.core.test_no_namespaces import test_files_are_held_to_the_policy
from tests.harness.box import Box
from tests.harness.compile import *  # noqa: F403
from tests.harness.fixtures import command, internet, running_internet, scratch
from tests.harness.layers import LAYERS
from tests.harness.machine import UID, system

__all__ = [
    "command",
    "internet",
    "running_internet",
    "scratch",
    "test_a_listed_port_may_be_served_over_ipv6",
    "test_allowed_hosts_alone_are_reached_by_any_client",
    "test_env_files_are_hidden_at_any_depth_and_in_granted_trees",
    "test_files_are_held_to_the_policy",
    "test_its_own_servers_work_and_the_hosts_stay_closed",
    "test_nothing_else_can_be_read_or_changed",
    "test_standard_streams_and_devices",
    "test_the_default_profile_allows_no_host",
]

NAME = "enforcer-tests"


class ContainedBox(Box):
    def __init__(self, command, home, podman, flags):
        super().__init__(command, replace(LAYERS["no-userns"], name="podman", flags=flags), home)
        self._podman = podman

    def spawn(self, argv, **options):
        return self.contained(argv, **options) if argv[0] == self.command else super().spawn(argv, **options)

    def contained(self, argv, env=None, cwd=None, **options):
        variables = [f"{name}={value}" for name, value in (self.env | (env or {})).items()]
        enter = [*self._podman, "exec", "--user", f"{UID}:{UID}", "--workdir", cwd or self.workspace, NAME]
        options |= {"as_root": True, "env": {"HOME": "/root"}}
        return super().spawn([*enter, "env", "-i", *variables, *argv], **options)


@pytest.fixture(scope="session")
def podman(scratch, command, running_internet):
    """The start of every podman command, while the container runs."""
    directory, root = scratch / "podman", tempfile.mkdtemp(dir="/run")
    for tree in ("/", "/etc"):
        system("mount", "--bind", tree, f"{root}{tree}")
    start = ["podman", "--root", directory / "store", "--runroot", "/run/enforcer-tests", "--storage-driver", "vfs"]
    start += ["--cgroup-manager", "cgroupfs", "--events-backend", "none"]
    shared = ["--network", "host", "--volume", f"{scratch}:{scratch}", "--tmpfs", "/tmp:notmpcopyup,exec"]
    system(*start, "run", "--detach", "--name", NAME, *shared, "--rootfs", root, "sleep", "infinity")
    yield start
    system(*start, "rm", "--force", "--time", "0", NAME)
    system("umount", "--recursive", root)
    os.rmdir(root)


@pytest.fixture(params=[("--without", "userns"), ()], ids=["without", "as-found"])
def box(request, command, scratch, podman):
    """Unlike Docker's, podman's profile lets namespaces be made, so the enforcer is also told to do without."""
    box = ContainedBox(command, scratch / "home", podman, request.param)
    yield box
    box.close()
    for entry in box.home.iterdir():
        if entry.name != ".cache":  # a cold start is slow in a guest
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


@pytest.fixture
def alone(box):
    return box


def test_the_container_has_its_seccomp_filter(box):
    assert "Seccomp:\t2" in box.finish(box.contained(["cat", "/proc/self/status"])).out
