"""A million execs in one run, four at a time, while its log rotates."""

from collections import Counter
from pathlib import Path

from soak import logs
from soak.gauge import ROUNDS, Gauge
from tests.harness.live import Shell
from tests.harness.machine import system


def test_a_million_execs(box, owner, traces, scaled, figures):
    batch, cap = scaled(1_000_000 // ROUNDS), scaled(64)
    for name, *flags in (("serials",), ("nothing", "-static", "-nostartfiles")):
        system("gcc", "-Wall", "-Werror", *flags, "-o", box.workspace / name, Path(__file__).with_name(f"{name}.c"))
    box.write(box.home / "policy.toml")
    traces.begin()
    shell = Shell(owner, policy=logs.policy(cap))
    gauge = Gauge(shell.process.pid)
    traces.follow(shell.process.pid)
    for number in range(ROUNDS):
        assert shell(f"./serials {number * batch} {batch} && ! /usr/bin/id {number} 2>/dev/null") == (0, "")
        gauge.sample()
    assert shell.end().status == 0

    times, denied = Counter(), []
    for event in logs.events(box.log):
        if event.get("action") == "deny":
            denied.append(int(event["argv"][1]))
        elif event["event"] == "execve" and event["argv"][0] == "./nothing":
            times[int(event["argv"][1])] += 1
    figures["execs"] = times.total()
    assert times.total() == batch * ROUNDS and all(times[serial] == 1 for serial in range(batch * ROUNDS))
    assert denied == list(range(ROUNDS))
    gap = logs.assert_session_matches(owner.directory / shell.id, box.log, cap, figures)
    assert gap["allowed"] or box.log.stat().st_size <= cap * logs.MIB
    assert gap["repeats"] == 0  # every denial is different, and so is kept
    gauge.assert_level(figures)
    traces.assert_none()
