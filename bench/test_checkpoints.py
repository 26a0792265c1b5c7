"""A first checkpoint against `cp -a`, an unchanged one against `git status`, and how both grow."""

import itertools
import random
import shutil
import time

import pytest

from tests.harness.machine import UID, USER, system

FEW, MANY = 20_000, 200_000


def fill(box, name, count):
    """Folders of 25 files, of 2 KB on average. Git's own folder is kept apart, so both sides see the same files."""
    chance, root = random.Random(1), box.home / name
    for number in range(count):
        directory = root / f"{number // 1000}/{number // 25}"
        if not number % 25:
            directory.mkdir(parents=True)
        (directory / f"file{number}.txt").write_bytes(chance.randbytes(int(chance.expovariate(1 / 2000))))
    system("chown", "-R", f"{UID}:{UID}", root)
    return root


def runner(box, *argv):
    def run():
        result = box.finish(box.spawn(argv))
        assert result.status == 0, result

    return run


def checkpoint(box, root, store):
    return runner(box, box.command, "checkpoint", "create", "--workspace", root, "--storage-dir", box.home / store)


@pytest.mark.timeout(600)
def test_a_first_checkpoint(user_box, compare):
    box, numbers = user_box, itertools.count()
    root = fill(box, "tree", FEW)

    def first():
        checkpoint(box, root, f"store{next(numbers)}")()

    def copy():
        runner(box, "cp", "-a", root, box.home / f"copy{next(numbers)}")()

    compare("first checkpoint of 20,000 files, against cp -a", first, copy, rounds=5, at_most=2)


@pytest.mark.timeout(600)
def test_an_unchanged_checkpoint(user_box, compare):
    box = user_box
    root = fill(box, "tree", FEW)
    git = ("git", f"--git-dir={box.home}/git", f"--work-tree={root}", "-c", f"user.name={USER}", "-c", "user.email=t@t")
    for step in (["init"], ["add", "-A"], ["-c", "gc.auto=0", "commit", "-qm", "all"]):
        runner(box, *git, *step)()
    ours, status = checkpoint(box, root, "store"), runner(box, *git, "status")
    compare("unchanged checkpoint of 20,000 files, against git status", ours, status, rounds=9, at_most=5)


@pytest.mark.timeout(1800)
def test_both_grow_linearly(user_box, capsys):
    def seconds(work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    times = []
    for count in (FEW, MANY):
        root = fill(user_box, f"tree{count}", count)
        first = min(seconds(checkpoint(user_box, root, f"store{number}")) for number in range(2))
        times.append((first, min(seconds(checkpoint(user_box, root, "store0")) for _ in range(3))))
        shutil.rmtree(root)
    growth = [many / few for few, many in zip(*times, strict=True)]
    with capsys.disabled():
        print("\nten times the files: first {:.1f}x, unchanged {:.1f}x".format(*growth))
    assert max(growth) <= 1.25 * MANY / FEW
