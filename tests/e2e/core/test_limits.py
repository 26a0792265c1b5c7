"""[limits] where no cgroup is to be had, as for a user whose session delegates none."""

import json
import signal

import pytest

from tests.harness.attempts import grants, python, refuses
from tests.harness.layers import NATIVE_LAYERS

pytestmark = pytest.mark.layers(*NATIVE_LAYERS)


def test_memory_falls_back_to_an_rlimit(user_box):
    policy = '[limits]\nmemory = "100M"'
    refuses(user_box, python("bytearray(200 << 20)"), policy=policy)
    grants(user_box, python("bytearray(20 << 20)"), policy=policy)
    rules = json.loads(user_box.enforcer("check", "--plan", "--json", policy=policy).out)["rules"]
    assert [(each["layer"], each["strength"]) for each in rules if "limits." in each["rule"]] == [
        ("rlimit", "advisory")
    ]


def test_pids_falls_back_to_an_rlimit(user_box):
    forks = "import os, time\nfor _ in range({}): os.fork() or (os.closerange(0, 3), time.sleep(1), os._exit(0))"
    refuses(user_box, python(forks.format(20)), policy="[limits]\npids = 12")
    grants(user_box, python(forks.format(5)), policy="[limits]\npids = 12")


def test_a_limit_that_nothing_can_keep_stops_the_run(user_box):
    result = user_box.run("touch", "ran", policy="[limits]\ncpu = 1")
    assert (result.status, "limits.cpu" in result.err) == (126, True)
    assert not (user_box.workspace / "ran").exists()


def test_a_timeout_asks_the_command_to_stop(box):
    result = box.run("bash", "-c", "trap 'echo asked; exit' TERM; sleep 600 & wait", policy='[limits]\ntimeout = "3s"')
    assert (result.status, result.out, "limits.timeout" in result.err) == (124, "asked\n", True)
    assert result.events[-1]["status"] == 124


def test_a_timeout_ends_a_command_that_will_not(user_box):
    assert user_box.run("bash", "-c", "trap '' TERM; sleep 600", policy="[limits]\ntimeout = 1").status == 124


@pytest.mark.parametrize(
    "line", ['memory = "lots"', "memory = 5", 'timeout = "3 weeks"', "cpu = true", "pids = 0", 'cpu = "nan"']
)
def test_a_bad_value_is_an_error(user_box, line):
    result = user_box.enforcer("check", policy=f"[limits]\n{line}")
    assert (result.status, "policy.toml:2: limits." in result.err) == (1, True)


def test_suspending_the_job_does_not_put_the_timeout_off(user_box):
    run = user_box.start_run("bash", "-c", "echo ready; sleep 600", policy="[limits]\ntimeout = 2")
    assert run.stdout.readline() == b"ready\n"
    run.send_signal(signal.SIGSTOP)
    assert user_box.finish(run).status == 124
