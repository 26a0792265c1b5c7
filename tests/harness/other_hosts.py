"""Make a box's enforcer meet another host: one that refuses some calls, or one with an older Landlock."""

import errno
from dataclasses import replace

import pyseccomp
import pytest

from tests.harness.layers import LAYERS

__all__ = ["alone"]

_CLONE_NEWUTS, _CLONE_NEWUSER = 0x4000000, 0x10000000
_WITH_OLDER_LANDLOCK = """#!{python} -I
import sys
from enforcer.core.linux import landlock
landlock.abi = lambda real=landlock.abi: min(real(), {abi})
from enforcer.cli.main import main
sys.exit(main())
"""


def like_docker():
    """Its default profile refuses namespaces, and lends no descriptors."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    new_user = pyseccomp.Arg(0, pyseccomp.MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER)
    rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "clone", new_user)
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
    for call in ("unshare", "setns", "mount", "bpf", "pidfd_getfd"):
        rules.add_rule(pyseccomp.ERRNO(errno.EPERM), call)
    return rules.load


def like_ubuntu():
    """Under its AppArmor rule a namespace can be made, and gives no capabilities."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for call in ("mount", "fsopen", "open_tree", "move_mount", "mount_setattr", "pivot_root"):
        rules.add_rule(pyseccomp.ERRNO(errno.EPERM), call)
    return rules.load


def like_apparmor(profile_loaded=True):
    """The enforcer's Python, which would use clone, can make no user namespace. The helper uses unshare, and can.

    With its profile not loaded, the helper has no capability in that namespace.
    """
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    new_user = pyseccomp.Arg(0, pyseccomp.MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER)
    rules.add_rule(pyseccomp.ERRNO(errno.EACCES), "clone", new_user)
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
    if not profile_loaded:
        rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "unshare", pyseccomp.Arg(0, pyseccomp.EQ, _CLONE_NEWUTS))
    return rules.load


def use_older_landlock(box, abi):
    """The enforcer asks the kernel for nothing that this ABI lacks."""
    text = _WITH_OLDER_LANDLOCK.format(python=box.command.with_name("python"), abi=abi)
    box.command = box.write(box.home / "tools/enforcer", text, 0o755)


@pytest.fixture(params=["ubuntu", "docker", "docker-root"])
def alone(request, user_box):
    """A box on each host where the enforcer finds out for itself that it must do without namespaces."""
    user_box.layer = replace(LAYERS["no-userns"], name=request.param, flags=(), as_root=request.param == "docker-root")
    user_box.around = like_ubuntu() if request.param == "ubuntu" else like_docker()
    return user_box
