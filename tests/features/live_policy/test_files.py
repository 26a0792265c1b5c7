"""The automaton that a patch would give BPF LSM, which needs no such kernel to check."""

import os
import pathlib
import tempfile
import time
from types import SimpleNamespace

import pytest

from enforcer.core.policy.files.dfa import Dfa
from enforcer.core.policy.files.rules import READ
from enforcer.core.policy.load.selection import Selection, select_sources
from enforcer.core.policy.load.sources import PolicyPath
from enforcer.core.policy.table import Source
from enforcer.core.sandbox.run_context import build_context
from enforcer.core.sandbox.scan.scan import scan_and_plan
from enforcer.core.sandbox.setup import cached
from enforcer.core.sections.merge import merge
from enforcer.core.state import dirs
from enforcer.core.state.cache import Cache
from enforcer.features.live_policy import files as live_policy_files
from enforcer.features.live_policy.patch import patched
from enforcer.features.live_policy.pinned_paths import PinnedPaths
from enforcer.features.live_policy.plan import file_patch, is_patchable
from enforcer.registry import FEATURES
from tests.harness.plans import host


@pytest.fixture
def tmp_path():
    """Outside /tmp, which is private to a run."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        yield pathlib.Path(directory)


def test_a_new_tree_is_granted_without_its_credentials_or_the_enforcers_own(tmp_path):
    for directory in ("project", "old", "new", ".local/state/enforcer"):
        (tmp_path / directory).mkdir(parents=True)
    run_context = build_context(
        str(tmp_path / "project"), None, {"PATH": os.defpath, "XDG_CACHE_HOME": f"{tmp_path}/cache"}, FEATURES
    )
    run_context = run_context._replace(account=run_context.account._replace(home=str(tmp_path)))
    flags = {"filesystem": {"read_globs": [f"{tmp_path}/old"]}}
    library = PolicyPath(f"{dirs.shipped('policies')}/profiles")
    policy = merge(
        select_sources(Selection(None, ("strict",), "", flags), library, run_context.context), run_context.context
    )
    plan = scan_and_plan(policy, run_context, host(bpf=True))
    settled = PinnedPaths(plan, run_context, time.time_ns())
    kernel = SimpleNamespace(automaton=lambda plan: cached.automaton(Cache(f"{tmp_path}/dfa"), plan, False))

    def readable(data):
        wanted = patched(settled.launched, Source("patch", "", data), settled.context).policy
        change = file_patch(plan, settled.launched.files, wanted.files)
        dfa = Dfa(*live_policy_files._work_out(SimpleNamespace(plan=plan, kernel=kernel), settled, change)[1])
        names = ("project/a", "old/a", "new/a", "new/.env", ".local/state/enforcer/totp.json")
        return [name for name in names if dfa.allows(READ, f"{tmp_path}/{name}")]

    assert is_patchable(plan) and readable({}) == ["project/a", "old/a"]
    assert readable({"remove": {"filesystem": {"read_globs": [f"{tmp_path}/old"]}}}) == ["project/a"]
    assert readable({"filesystem": {"read_globs": [str(tmp_path)]}}) == ["project/a", "old/a", "new/a"]
