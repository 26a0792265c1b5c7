import pytest

from enforcer.core.git import layout as git_layout


@pytest.mark.parametrize(
    ("path", "role"),
    [
        ("/w/sub/.git", git_layout.POINTER),
        ("/w/.git/config", git_layout.CONFIG),
        ("/w/.git/modules/a/b/config", git_layout.CONFIG),
        ("/w/.git/worktrees/a/config.worktree", git_layout.CONFIG),
        ("/w/.git/worktrees/a/commondir", git_layout.COMMON),
        ("/w/.git/worktrees/a/gitdir", git_layout.BACKLINK),
        ("/w/.git/commondir", None),
        ("/w/.git/hooks/config", None),
        ("/w/.git/hooks/.git", None),
        ("/w/.git/modules/a/hooks/config", git_layout.CONFIG),  # of the submodule a/hooks
        ("/w/.git/modules/a/hooks/pre-commit.d/config", None),
        ("/w/.git/HEAD", None),
    ],
)
def test_roles(path, role):
    assert git_layout.role(path) == role


@pytest.mark.parametrize(
    ("content", "target"),
    [
        (b"gitdir: ../.git/modules/sub\n", "/w/.git/modules/sub"),
        (b"gitdir: /w/.git/worktrees/sub\n", "/w/.git/worktrees/sub"),
        (b"gitdir: ../planted\n", None),
        (b"gitdir: ../.git\n", None),
        (b"gitdir: link/../../.git/modules/sub\n", None),
        (b"gitdir: ../.git/modules/../../planted\n", None),
        (b"gitdir: ../.git/modules/sub \n", None),
        (b"gitdir: ../.git/modules/sub\ngitdir: x\n", None),
        (b"../.git/modules/sub\n", None),
    ],
)
def test_pointers(content, target):
    assert git_layout.pointer_target("/w/sub/.git", content) == target


def test_what_git_init_makes():
    assert git_layout.is_sample_hook("/w/.git/hooks/pre-push.sample")
    assert not git_layout.is_sample_hook("/w/.git/hooks/pre-push.d/run.sample")
    assert git_layout.is_probe_link("/w/.git/tAb12Cd", "testing")
    assert not git_layout.is_probe_link("/w/.git/info", "testing")
    assert not git_layout.is_probe_link("/w/.git/tAb12Cd", "..")
