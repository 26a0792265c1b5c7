"""Checkpoints and the trash on a filesystem with reflinks. It needs a loop device."""

import os

import pytest

from tests.e2e.features.recovery.test_undo import TRASH, call, create
from tests.harness.machine import system
from tests.harness.trees import describe

SIZE = 20 << 20


@pytest.fixture
def box(user_box, tmp_path):
    """The home, and so the workspace and the store, is on XFS."""
    with (image := tmp_path / "image").open("w") as file:
        file.truncate(400 << 20)
    system("mkfs.xfs", "-q", "-m", "reflink=1", image)
    system("cp", "-a", user_box.home, tmp_path / "home")
    system("mount", "-o", "loop", image, user_box.home)
    try:
        system("cp", "-aT", tmp_path / "home", user_box.home)
        yield user_box
    finally:
        system("umount", "--lazy", user_box.home)


def used(box):
    system("sync", "--file-system", box.home)
    status = os.statvfs(box.home)
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def test_a_checkpoint_shares_blocks_and_keeps_its_own_version(box):
    for name, size in (("small", 5), ("aligned", SIZE), ("ragged", SIZE + 17)):
        box.write(name, os.urandom(size))
    box.write("twin", (box.workspace / "ragged").read_bytes())
    tree, before = describe(box.workspace), used(box)
    taken = create(box)
    assert used(box) - before < SIZE / 4
    assert box.bare("printf edit | dd of=aligned conv=notrunc; rm ragged twin").status == 0
    call(box, "checkpoint", "rollback", taken)
    assert describe(box.workspace) == tree and used(box) - before < SIZE / 4
    box.bare("rm aligned")
    taken, tree = create(box), describe(box.workspace)
    call(box, "checkpoint", "purge", "--keep", "1")
    box.bare("rm *")
    call(box, "checkpoint", "rollback", taken)
    assert describe(box.workspace) == tree


def test_the_trash_shares_blocks(box):
    box.write("src/file", os.urandom(SIZE + 17))
    assert box.bare("ln src/file held").status == 0  # so that removing it frees nothing
    tree, before = describe(box.workspace), used(box)
    assert box.sh("rm src/file", policy=TRASH).status == 0
    assert not (box.workspace / "src/file").exists() and used(box) - before < SIZE / 4
    call(box, "trash", "restore", "last")
    assert describe(box.workspace) == tree and used(box) - before < SIZE / 4
