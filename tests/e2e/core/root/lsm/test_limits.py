"""Limits by cgroup. They are here because a guest has the controllers, which a host with hybrid cgroups lacks."""

import json
import subprocess

import pytest

from tests.harness.attempts import python
from tests.harness.processes import descendants

LIMITS = '[limits]\nmemory = "96M"\npids = 12\ncpu = 1.5\n'


@pytest.mark.parametrize("flags", [(), ("--without", "bpf")], ids=["ebpf", "plain"])
def test_the_run_as_a_whole_is_limited(lsm_box, cgroup_of, flags):
    box = lsm_box
    hungry = python("b'x' * (200 << 20)")
    forker = python("import os, time\nfor _ in range(20): os.fork() or (time.sleep(5), os._exit(0))")
    script = f"echo ready; read; {hungry} || echo no memory; {forker} 2>/dev/null || echo no processes"
    run = box.start_run("bash", "-c", script, policy=LIMITS, flags=flags, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n", run.stderr.read()
    group = cgroup_of(max(descendants(run.pid)))
    assert (group / "cpu.max").read_text() == "150000 100000\n"
    assert box.finish(run, b"\n").out == "no memory\nno processes\n"
    assert not group.exists()
    assert box.bare(f"{hungry} && {forker} >/dev/null 2>&1").status == 0


def test_the_plan_says_so(lsm_box):
    rules = json.loads(lsm_box.enforcer("check", "--plan", "--json", policy=LIMITS).out)["rules"]
    assert [(each["layer"], each["strength"]) for each in rules if "limits." in each["rule"]] == [
        ("cgroup", "kernel")
    ] * 3
