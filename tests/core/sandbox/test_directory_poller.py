"""With no inotify, the masker lists only the directories that have changed."""

import os

from enforcer.core.policy.files.rules import HIDE
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.sandbox import directory_poller
from enforcer.core.sandbox.directory_poller import DirectoryPoller
from enforcer.core.sandbox.scan.walk import Walk
from tests.harness.box import wait_until


def test_only_what_has_changed_is_listed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(directory_poller, "_COARSEST_CLOCK_NS", 50_000_000)
    for number in range(50):
        (tmp_path / f"{number}/below").mkdir(parents=True)
    top, poller = str(tmp_path), DirectoryPoller(kept=())
    walk = Walk(HIDE, [Pattern("", top, top, ("**", ".env"))], [top], os.getuid(), lambda *_: False, poller.add)
    walk.search(top)
    wait_until(lambda: not poller.changed())
    (tmp_path / "7/new").mkdir()
    (tmp_path / "7/new/.env").touch()
    (tmp_path / "8/below").rmdir()
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda directory: listed.append(directory) or scandir(directory))
    changed, searched = poller.changed(), frozenset(poller.stamps)
    found = [each.path for directory in changed for each in walk.search(directory, searched).restrictions]
    assert found == [f"{top}/7/new/.env"]
    assert sorted(listed) == [f"{top}/7", f"{top}/7/new", f"{top}/8"]
    assert f"{top}/8/below" not in poller.stamps


def test_a_fresh_change_time_is_not_trusted_and_a_kept_directory_may_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr(directory_poller, "_COARSEST_CLOCK_NS", 10**12)
    (directory := tmp_path / "kept").mkdir()
    poller = DirectoryPoller(kept=[str(directory)])
    poller.add(str(directory))
    assert poller.changed() == [str(directory)]
    directory.rmdir()
    assert poller.changed() == []
    directory.mkdir()
    assert poller.changed() == [str(directory)]
