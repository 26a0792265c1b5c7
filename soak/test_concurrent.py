"""Fifty runs that start together, work together and append to one ``--audit`` file."""

import shutil
import subprocess
from collections import Counter

import pytest

from soak import logs
from soak.gauge import Gauge
from tests.harness.internet import GOOD

ROUNDS, EXECS, CAP = 20, 10, 4
SCRIPT = f"""
padding=$(printf %05000d 0)  # lines longer than a page, and than PIPE_BUF
for ((round = 0; round < {ROUNDS}; round++)); do
    read -n 1
    for i in {{1..{EXECS}}}; do /bin/true "$0 $round $i" $padding || exit; done
    /usr/bin/id "$0 $round" 2>/dev/null && exit 1
    curl -fsS -o /dev/null http://run$0.{GOOD.name}/ || exit
    printf .
done
read -n 1 || true
"""


@pytest.mark.parametrize("shared", [False, True], ids=["a-session-each", "one-session"])
def test_50_concurrent_runs(box, owner, internet, traces, scaled, figures, shared):
    count = max(2, scaled(50))
    policy = box.write(box.home / "policy.toml", logs.policy(CAP, f'network.allowed_hosts = ["*.{GOOD.name}"]'))
    traces.begin()
    flags = ("--policy", policy)
    if shared:
        flags = ("--session", box.run("true", flags=flags).events[0]["session"])
    else:
        box.log.unlink()
        shutil.rmtree(box.home / ".cache/enforcer", ignore_errors=box.layer.as_root)  # they race to fill it
    command = ("--audit", box.log, *flags, "--", "bash", "-c", SCRIPT)
    runs = [box.start("run", *command, str(number), stdin=subprocess.PIPE, bufsize=0) for number in range(count)]
    gauges = [Gauge(run.pid) for run in runs]
    for _ in range(ROUNDS):
        for run in runs:
            run.stdin.write(b".")
        for run in runs:
            assert run.stdout.read(1) == b".", box.finish(run)
        for gauge in gauges:
            gauge.sample()
    for run in runs:
        traces.follow(run.pid)
    assert len(owner.json("ps")) == (1 if shared else count)
    for run in runs:
        run.stdin.write(b".")
    assert [box.finish(run).status for run in runs] == [0] * count

    figures["runs"] = count
    assert Counter(filter(None, map(_subject, logs.events(box.log)))) == _expected(count)
    assert len(internet.requests) == count * ROUNDS
    for directory in owner.directory.iterdir():
        gap = logs.assert_session_matches(directory, box.log, CAP, figures, runs=count if shared else 1)
        assert gap["repeats"] == 0
    for gauge in gauges:
        gauge.assert_level(figures)
    traces.assert_none()


def _subject(event):
    if event["event"] == "execve" and event["argv"][0] in ("/bin/true", "/usr/bin/id"):
        return event["action"], event["argv"][1]
    return (event["action"], event["host"]) if event["event"] == "net" else None


def _expected(count):
    expected = Counter()
    for run in range(count):
        expected["allow", f"run{run}.{GOOD.name}"] = ROUNDS
        for number in range(ROUNDS):
            expected["deny", f"{run} {number}"] = 1
            expected.update(("allow", f"{run} {number} {i + 1}") for i in range(EXECS))
    return expected
