"""The kernel runs only the file and argv that the gate evaluated."""

import os

import pytest

from tests.harness.attempts import grants, python
from tests.harness.compile import *  # noqa: F403

POLICY = """
[meta]
default_action = "allow"
[[rule]]
id = "by-path"
action = "deny"
exe_glob = "evil"
[[rule]]
id = "by-argument"
action = "deny"
exe_glob = "good"
argv_regex = " evil$"
"""


@pytest.mark.parametrize("flipped", ["path", "argv"])
def test_a_racing_thread_never_runs_the_denied_command(lsm_box, compiled, flipped):
    box = lsm_box
    assert len(os.sched_getaffinity(0)) >= 2
    for name in ("racer", "good", "evil"):
        box.write(name, compiled("exec_race"), 0o755)
    unchecked = box.run("./racer", flipped, "2000", policy=POLICY, flags=["--without", "bpf_lsm"])
    assert unchecked.out.split()[1] == "1"
    result = box.run("./racer", flipped, "300", policy=POLICY)
    good, evil = map(int, result.out.split())
    assert (good > 0, evil) == (True, 0)
    assert "<race>" in {event["rule_id"] for event in result.denied("execve")}


def test_honest_ways_of_starting_a_program_pass_the_check(lsm_box):
    box = lsm_box
    box.write("inner", "#!/bin/sh -e\nexit 0\n", 0o755)
    box.write("outer", f"#!{box.workspace}/inner an argument\n", 0o755)
    by_descriptor = "import os; fd = os.open({!r}, 0); os.set_inheritable(fd, True); os.execve(fd, ['x'], {{}})"
    commands = ("./inner a", "./outer b", "/lib64/ld-linux-x86-64.so.2 /bin/true", "exec -a '' /bin/true")
    result = grants(
        box, *commands, *(python(by_descriptor.format(path)) for path in ("/bin/true", "inner")), policy=POLICY
    )
    assert not result.denied("execve")
