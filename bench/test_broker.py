"""What the broker costs. A target in added time is a ratio to the baseline plus that allowance, of at most 1."""

import os
import subprocess
import sysconfig
import time
from pathlib import Path

from bench.worker import PIPES, rounds_of
from tests.harness.attempts import prepare
from tests.harness.machine import UID, system

STATIC = '[meta]\nextends = "balanced"\n[filesystem]\nmode = "static"\n'


def repeating(script):
    return "bash", "-ec", f"while read -rn1; do {{ {script}; }} > /dev/null < /dev/null; printf .; done"


def confined(box, argv, *flags):
    return rounds_of(box.spawn([box.command, "run", *flags, "--", *argv], **PIPES))


def with_allowance(baseline, seconds):
    def run():
        baseline()
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:  # a sleep would overshoot, in our favour
            pass

    return run


def fill(box, top, count, contents=(b"",)):
    """Twenty files to a directory, three levels deep."""
    for number in range(count):
        folder = box.workspace / f"{top}/{number // 1000}/{number // 20 % 50}"
        if number % 20 == 0:
            folder.mkdir(parents=True)
        (folder / f"file{number}.py").write_bytes(contents[number % len(contents)])
    system("chown", "-R", f"{UID}:{UID}", box.workspace / top)


def test_reading_open(user_box, compiled, compare):
    user_box.write("src/main.c")
    argv = (compiled("file_worker"), "2000", "read")
    static = confined(user_box, argv, "--policy", user_box.write(user_box.home / "static.toml", STATIC))
    compare("2,000 reading opens in auto / static", confined(user_box, argv), static, rounds=200, at_most=1.10)


def test_creation(user_box, compiled, compare):
    user_box.mkdir("src")
    argv = (compiled("file_worker"), "100", "create")
    allowed = with_allowance(rounds_of(user_box.spawn(argv, **PIPES)), 100 * 250e-6)
    compare("100 creations in auto / (bare + 250 us each)", confined(user_box, argv), allowed, rounds=60, at_most=1)


def test_make(user_box, compare):
    """The project is the test suite's own C programs."""
    sources = [*Path(__file__).parent.glob("*.c"), *Path(__file__).parents[1].glob("tests/e2e/programs/*.c")]
    for source in sources:
        user_box.write(source.name, source.read_bytes())
    user_box.write("Makefile", f"CFLAGS = -O2 -w\nLDLIBS = -pthread\nall: {' '.join(each.stem for each in sources)}\n")
    argv = repeating("make -sB")
    bare = rounds_of(user_box.spawn(argv, **PIPES))
    compare("make in auto / bare", confined(user_box, argv), bare, rounds=15, at_most=1.10)


def test_exact_search(user_box, compare):
    """The files are the standard library's modules, over and over."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    fill(user_box, "src", 5000, [module.read_bytes() for module in modules])
    prepare(user_box, "git init -q; sleep 1; git add -A; git -c user.name=T -c user.email=t@example.org commit -qm all")
    argv = repeating("git status --short; grep -rn 'def main' src | cat")  # into /dev/null, grep stops at a match
    bare = rounds_of(user_box.spawn(argv, **PIPES))
    name = "git status + grep -r, 5,000 files, exact / bare"
    compare(name, confined(user_box, argv, "--exact"), bare, rounds=15, at_most=8)


def test_launch_in_a_large_workspace(user_box, compare):
    fill(user_box, "src", 20_000)
    fill(user_box, "node_modules", 100_000)
    assert sum(len(files) for _, _, files in os.walk(user_box.workspace)) == 120_000

    def launch_in(folder):
        def run():
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            assert user_box.spawn([user_box.command, "run", "--", "true"], cwd=folder, **quiet).wait() == 0

        return run

    allowed = with_allowance(launch_in(user_box.outside), 0.1)
    compare("launch, 120,000 files / (empty + 100 ms)", launch_in(user_box.workspace), allowed, rounds=20, at_most=1)
