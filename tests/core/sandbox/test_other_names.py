"""When the search for other names runs, and how far it goes."""

import os
import types

import pytest

from enforcer.core.base import paths
from enforcer.core.plan.scan import DIRECTORY, OWN_FILES, Grant, Scan
from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import HIDE, PROTECT, READ, WRITE
from enforcer.core.policy.table import BUILT_IN, Source
from enforcer.core.sandbox.scan.hard_links import cover_hard_links
from enforcer.core.sandbox.scan.walk import Walk
from enforcer.core.sections.merge import merge


@pytest.fixture
def home(tmp_path):
    for name in ("policy.toml", "keys/id", "store/a", "w/.env", "w/src/deep/a"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("dummy")
    return tmp_path.resolve()


@pytest.fixture
def cover(home, monkeypatch):
    """Return a function that gives the restrictions that links add, and the directories listed to find them."""
    workspace, scandir = f"{home}/w", os.scandir

    def cover(*exceptions):
        data = {"filesystem": {HIDE: ["**/.env", "~/keys", *exceptions]}}
        source = Source(name="test", path=f"{home}/policy.toml", text="", data=data, rank=BUILT_IN + 1)
        policy = merge([source], Context({"HOME": str(home), "WORKSPACE": workspace}, paths.resolve))
        found = Walk(HIDE, policy.files.patterns[HIDE], [workspace], os.getuid(), lambda *_: False).search()
        grants, trees, listed = (Grant(workspace, DIRECTORY, (READ, WRITE), ""),), (workspace,), []
        scan = Scan(workspace, grants, tuple(found.restrictions), reachable=trees, writable=trees)
        account = types.SimpleNamespace(uid=os.getuid(), home=str(home))
        with monkeypatch.context() as patch:
            patch.setattr(os, "scandir", lambda path: listed.append(os.path.relpath(path, home)) or scandir(path))
            added = cover_hard_links(policy, scan, account, lambda *_: False).restrictions[len(scan.restrictions) :]
        return {os.path.relpath(each.path, workspace): (each.key, each.rule_id) for each in added}, listed

    return cover


def test_nothing_is_searched_unless_a_restricted_file_has_a_name_that_is_not_known(home, cover):
    os.link(home / "store/a", home / "w/src/package")
    os.link(home / "keys/id", home / "keys/copy")
    assert cover() == ({}, ["keys"])


def test_the_search_stops_at_the_last_name(home, cover):
    os.link(home / "keys/id", home / "w/notes")
    assert cover() == ({"notes": (HIDE, "deny_globs:~/keys")}, ["keys", "w"])


def test_a_file_that_an_exception_frees_restricts_no_link(home, cover):
    os.link(home / "keys/id", home / "w/notes")
    assert cover("!~/keys/id")[0] == {}


def test_a_link_to_an_empty_hidden_file_is_only_protected(home, cover):
    (home / "w/.env").write_text("")
    os.link(home / "w/.env", home / "w/src/__init__.py")
    assert cover()[0] == {"src/__init__.py": (PROTECT, "deny_globs:**/.env")}


def test_a_link_to_the_policy_file_is_protected(home, cover):
    os.link(home / "policy.toml", home / "w/src/deep/b")
    assert cover()[0] == {"src/deep/b": (PROTECT, OWN_FILES)}
