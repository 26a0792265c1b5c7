"""A rule has ``kernel`` strength only if each of its keys declares that the kernel checks it."""

import pytest

from enforcer.core.plan.exec import exec_entries
from enforcer.core.policy.exec.keys import Key
from enforcer.core.sections.exec import match_keys
from enforcer.registry import FEATURES
from tests.harness.plans import host

# BPF LSM compares the file and the arguments, and nothing else. The user cannot change.
CHECKED = {"uid": "1", "exe": '"/bin/a"', "exe_basename": '"a"', "exe_glob": '"/bin/*"'}
CHECKED |= {"argv_contains": '"a"', "argv_regex": '"a"', "argv_host_in": '"a.test"'}
UNCHECKED = {"exe_sha256": f'"{"0" * 64}"', "cwd_glob": '"/a"', "git_does": '"push"'}
UNCHECKED |= {"parent_exe": '"a"', "ancestor_exe": '"a"', "parent_argv": '"a"'}


@pytest.mark.parametrize("key", match_keys(FEATURES.turn_on(row.name for row in FEATURES.rows)))
@pytest.mark.parametrize("suffix", ["", "_not"])
def test_each_key_has_its_strength(shelf, key, suffix):
    policy = shelf.load(f'[[rule]]\nid = "r"\naction = "deny"\n{key}{suffix} = {(CHECKED | UNCHECKED)[key]}')
    assert exec_entries(policy, host(bpf=True))[0].strength == ("kernel" if key in CHECKED else "advisory")


def test_a_key_cannot_leave_its_strength_out():
    with pytest.raises(TypeError, match="kernel_checked"):
        Key(print, print, needs_digest=False, needs_process=False, filed_by="")
