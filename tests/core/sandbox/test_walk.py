"""Where the search for covered files goes when a matching name is a symlink."""

import os

import pytest

from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import HIDE, PROTECT
from enforcer.core.policy.match import globs
from enforcer.core.sandbox.scan.walk import Walk


@pytest.fixture
def search(tmp_path):
    """With ``w/.name`` leading to the target: what is covered, and whether the directory ``far`` was searched."""
    for directory in ("w", "far/deep"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "far/deep/key").touch()
    context = Context({"HOME": str(tmp_path), "WORKSPACE": str(tmp_path / "w")}, str)

    def search(target, *texts):
        (tmp_path / "w/.name").symlink_to(tmp_path / target)
        patterns, entered = [pattern for text in texts for pattern in globs.parse(text, context)], []
        walk = Walk(HIDE, patterns, [str(tmp_path)], os.getuid(), lambda *_: False, entered.append).search()
        assert str(tmp_path / "w/.name") in walk.anchors
        return [os.path.relpath(restriction.path, tmp_path) for restriction in walk.restrictions], str(
            tmp_path / "far"
        ) in entered

    return search


@pytest.mark.parametrize(
    ("target", "texts", "covered", "searched"),
    [
        ("far", ["**/.name"], [], False),
        ("far/deep/key", ["**/.name"], ["far/deep/key"], False),
        ("far", ["**/.name/**"], ["far"], False),
        ("far", ["**/.name", "**/.name/deep/key"], ["far/deep/key"], True),
        ("far", ["**/.name", "**/.name/**/key"], ["far/deep/key"], True),
    ],
)
def test_a_linked_directory_is_searched_only_for_a_pattern_that_goes_through_the_link(
    search, target, texts, covered, searched
):
    assert search(target, *texts) == (covered, searched)


@pytest.mark.parametrize("key", [HIDE, PROTECT])
@pytest.mark.parametrize("name", [".env.local", ".env.example", "plain"])
@pytest.mark.parametrize("arriving", [False, True])
def test_no_name_of_a_link_has_a_directory_searched_for_unrelated_patterns(tmp_path, key, name, arriving):
    """``arriving`` starts at the link, as the search does for a name that appears during a run."""
    for directory in ("w", "far"):
        (tmp_path / directory).mkdir()
    (link := tmp_path / "w" / name).symlink_to(tmp_path / "far")
    context = Context({"HOME": str(tmp_path), "WORKSPACE": str(tmp_path / "w")}, str)
    patterns = [pattern for text in ("**/.env.*", "!**/.env.example") for pattern in globs.parse(text, context)]
    entered = []

    walk = Walk(key, patterns, [str(tmp_path)], os.getuid(), lambda *_: False, entered.append)
    walk.search(str(link) if arriving else "/")

    assert str(tmp_path / "far") not in entered
    assert name != ".env.local" or str(link) in walk.anchors
