"""The automaton that a patch would give BPF LSM, which needs no such kernel to check."""

import os
import pathlib
import tempfile
import time
from types import SimpleNamespace

import pytest

from enforcer.core.policy.files.dfa import Dfa
from enforcer.core.policy.files.rules import READ
from enforcer.core.policy.load.selection import Selection, load
from enforcer.core.policy.load.sources import Library
from enforcer.core.policy.load.table import Source
from enforcer.core.sandbox.run_context import find_site
from enforcer.core.sandbox.scan.scan import plan_here
from enforcer.core.sandbox.setup import cached as artefacts
from enforcer.core.state import dirs as places
from enforcer.core.state.cache import Cache
from enforcer.features.live_policy import files as live_files
from enforcer.features.live_policy.patch import patched
from enforcer.features.live_policy.pinned_paths import SettledPaths
from enforcer.features.live_policy.plan import amendment, is_amendable
from tests.harness.plans import host


@pytest.fixture
def tmp_path():
    """Outside /tmp, which is private to a run."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield pathlib.Path(folder)


def test_a_new_tree_is_granted_without_its_credentials_or_the_enforcers_own(tmp_path):
    for folder in ("project", "old", "new", ".local/state/enforcer"):
        (tmp_path / folder).mkdir(parents=True)
    site = find_site(str(tmp_path / "project"), None, {"PATH": os.defpath, "XDG_CACHE_HOME": f"{tmp_path}/cache"})
    site = site._replace(account=site.account._replace(home=str(tmp_path)))
    flags = {"filesystem": {"read_globs": [f"{tmp_path}/old"]}}
    policy = load(
        Selection(None, ("strict",), "", flags), Library(f"{places.shipped('policies')}/profiles"), site.context
    )
    plan = plan_here(policy, site, host(bpf=True))
    settled = SettledPaths(plan, site, time.time_ns())
    kernel = SimpleNamespace(automaton=lambda plan: artefacts.automaton(Cache(f"{tmp_path}/dfa"), plan, False))

    def readable(data):
        wanted = patched(settled.launched, Source("patch", "", data), settled.context).policy
        change = amendment(plan, settled.launched.files, wanted.files)
        dfa = Dfa(*live_files._work_out(SimpleNamespace(plan=plan, kernel=kernel), settled, change)[1])
        names = ("project/a", "old/a", "new/a", "new/.env", ".local/state/enforcer/totp.json")
        return [name for name in names if dfa.allows(READ, f"{tmp_path}/{name}")]

    assert is_amendable(plan) and readable({}) == ["project/a", "old/a"]
    assert readable({"remove": {"filesystem": {"read_globs": [f"{tmp_path}/old"]}}}) == ["project/a"]
    assert readable({"filesystem": {"read_globs": [str(tmp_path)]}}) == ["project/a", "old/a", "new/a"]
