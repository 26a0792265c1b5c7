"""Our Landlock binding against PyPI's `landlock`, which was written independently of it."""

import json
import subprocess
import sys

import landlock as theirs
import pytest

from enforcer.core.linux import landlock as ours
from tests.harness.machine import CHECKOUT

# Each runs in a new interpreter, because their binding takes any stale errno for a failure.
START = """
import ctypes, json, os, sys
import landlock as theirs
from enforcer.core.linux import landlock as ours
readable, writable, closed = sys.argv[1:]
"""
CONFINE = {
    "unconfined": "",
    "theirs": """
rules = theirs.Ruleset()
rules.allow(readable, rules=theirs.FSAccess.READ_FILE | theirs.FSAccess.READ_DIR)
rules.allow(writable)
rules.apply()
""",
    "ours": """
PR_SET_NO_NEW_PRIVS = 38
assert ctypes.CDLL(None).prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
rules = ours.Ruleset(ours.abi(), ours.ALL)
rules.allow(os.open(readable, os.O_PATH), ours.READING)
rules.allow(os.open(writable, os.O_PATH), ours.READING | ours.WRITING)
rules.restrict_self()
""",
}
ATTEMPT = """
actions = {
    "read": lambda: os.open("file", os.O_RDONLY),
    "list": lambda: os.listdir("."),
    "write": lambda: os.open("file", os.O_WRONLY),
    "create": lambda: os.mknod("new"),
    "mkdir": lambda: os.mkdir("made"),
    "mkfifo": lambda: os.mkfifo("fifo"),
    "symlink": lambda: os.symlink("file", "link"),
    "rmdir": lambda: os.rmdir("empty"),
    "unlink": lambda: os.unlink("file"),
}
def succeeds(action):
    try:
        action()
    except PermissionError:
        return False
    return True
def allowed_in(directory):
    os.chdir(directory)
    return [name for name, action in actions.items() if succeeds(action)]
print(json.dumps([allowed_in(directory) for directory in (readable, writable, closed)]))
"""
EVERYTHING = ["read", "list", "write", "create", "mkdir", "mkfifo", "symlink", "rmdir", "unlink"]


@pytest.fixture
def child(tmp_path):
    """Run Python source beside three directories that hold the same names, and return the JSON that it prints."""
    directories = [tmp_path / name for name in ("readable", "writable", "closed")]
    for directory in directories:
        (directory / "empty").mkdir(parents=True)
        (directory / "file").touch()

    def child(source):
        line = [sys.executable, "-B", "-c", START + source, *directories]
        return json.loads(subprocess.run(line, cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout)

    return child


def test_each_right_has_the_same_bit():
    rights = {right.name: right.value for right in theirs.FSAccess}
    assert len(rights) >= 16
    assert {name: getattr(ours, name) for name in rights} == rights
    assert sum(rights.values()) | ours.RESOLVE_UNIX == ours.ALL


def test_the_kernel_reports_the_same_abi_to_both(child):
    assert child("print(theirs.landlock_abi_version())") == ours.abi() >= 1


@pytest.mark.parametrize("binding", CONFINE)
def test_both_confine_a_child_alike(child, binding):
    expected = [EVERYTHING] * 3 if binding == "unconfined" else [["read", "list"], EVERYTHING, []]
    assert child(CONFINE[binding] + ATTEMPT) == expected
