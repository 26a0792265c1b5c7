"""500 runs, each killed at a random moment between its launch and its exit."""

import contextlib
import json
import mmap
import os
import random
import signal
import time
from collections import Counter

from soak import logs
from soak.traces import children
from tests.harness.internet import GOOD

# Each /bin/echo proves that it ran. The padding makes the log rotate and drop parts.
SCRIPT = f"""
(setsid sleep 600 >/dev/null 2>&1 &)
padding=$(printf %060000d 0)
echo kept > /tmp/scratch; echo kept > /dev/shm/scratch
for i in {{1..6}}; do
    /bin/echo $i
    for j in {{1..4}}; do /bin/true $padding; done
    /usr/bin/id $i 2>/dev/null
    ((i % 3)) || curl -fsS -o /dev/null http://n$i.{GOOD.name}/
done
"""


def _a_helper(run, chance):
    for pid in sorted(children(run.pid), key=lambda _: chance.random())[:1]:
        os.kill(pid, signal.SIGKILL)


WAYS = {
    "SIGKILL": lambda run, chance: run.kill(),
    "SIGKILL to the group": lambda run, chance: os.killpg(run.pid, signal.SIGKILL),
    "SIGKILL to a helper": _a_helper,
    "SIGTERM": lambda run, chance: run.terminate(),
    "SIGINT to the group": lambda run, chance: os.killpg(run.pid, signal.SIGINT),
}


def test_500_killed_runs(box, owner, internet, traces, scaled, figures, pytestconfig):
    seed = pytestconfig.getoption("seed")
    policy = logs.policy(1, f'network.allowed_hosts = ["*.{GOOD.name}"]')
    box.write(box.home / "policy.toml")
    box.write(".env", "KEY=1")
    traces.begin()
    lifetime = min(_lifetime(box, policy) for _ in range(3))
    seen, faults = Counter(), []
    for number in range(scaled(500)):
        chance = random.Random(f"{seed} {number}")
        way, moment = chance.choice(list(WAYS)), chance.uniform(0, 1.1)
        earlier = set(owner.directory.iterdir())
        internet.forget()
        run = box.start_run("bash", "-c", SCRIPT, policy=policy)
        time.sleep(moment * lifetime)
        traces.follow(run.pid)
        with contextlib.suppress(ProcessLookupError):
            WAYS[way](run, chance)
        result = box.finish(run)
        traces.assert_no_process()
        events = _whole_lines(box.log, seen) if box.log.exists() else []
        seen["before the command" if len(events) < 2 else "too late" if result.status == 0 else "while it ran"] += 1
        found = _faults(result, events, internet, way)
        for directory in set(owner.directory.iterdir()) - earlier:
            found += _session_faults(owner, directory, events, seen)
        faults += [f"run {number}, {way} at {moment:.2f}: {fault}" for fault in found]
    figures |= {"seed": seed, "runs": scaled(500), **seen, "namespaces followed": traces.followed}
    assert not faults, "\n".join(faults)
    traces.assert_none(killed=True)


def _lifetime(box, policy):
    start = time.monotonic()
    result = box.finish(box.start_run("bash", "-c", SCRIPT, policy=policy))
    assert result.status == 0 and len(result.out.split()) == 6, result
    return time.monotonic() - start


def _whole_lines(path, seen):
    """SIGKILL can end a write between two pages. Nothing else may tear a line, and nothing may follow it."""
    *lines, rest = (data := path.read_bytes()).split(b"\n")
    if rest:
        assert len(data) % mmap.PAGESIZE == 0, f"{path} ends in {rest[-200:]}"
        seen["last lines cut by SIGKILL"] += 1
    return [json.loads(line) for line in lines]


def _faults(result, events, internet, way):
    echoed = {each["argv"][1] for each in events if each.get("exe") == "/bin/echo"}
    reached = {each["host"] for each in events if each["event"] == "net"}
    faults = [f"echo {word} ran unlogged" for word in result.out.split() if word not in echoed]
    faults += [
        f"{host} was reached unlogged" for host in {each.headers["host"] for each in internet.requests} - reached
    ]
    if "Traceback" in result.err:
        faults.append(result.err)
    if events and way not in ("SIGKILL", "SIGKILL to the group") and events[-1]["event"] != "exit":
        faults.append(f"the log has no exit: {result}")
    return faults


def _session_faults(owner, directory, events, seen):
    """The session's log is written first, so it may be one line ahead of the copy."""
    for path in directory.glob("audit*.jsonl"):
        _whole_lines(path, seen)
    if not events:
        return []
    own = [json.loads(line) for line in owner("log", directory.name, "--json").out.splitlines()]
    gaps = [each["allowed"] + each["repeats"] - 1 for each in own if each["event"] == "gap"]
    seen["had dropped parts"] += len(gaps)
    faults = []
    if (total := len(own) + sum(gaps)) - len(events) not in (0, 1):
        faults.append(f"the session accounts for {total} lines of {len(events)}")
    denials, copied = ([each["ts"] for each in log if each.get("action") == "deny"] for log in (own, events))
    if denials[: len(copied)] != copied:
        faults.append(f"the session has the denials {denials} for {copied}")
    return faults
