"""Fork, exec and wait through the gate and into the audit log, against the same without the enforcer."""

import pytest

from bench.worker import PIPES, rounds_of

BATCH, ROUNDS = 25, 200


@pytest.mark.parametrize(
    ("name", "flags"), [("no exec rule", ()), ("an exec rule", ("--block-command", "curl"))], ids=["logged", "judged"]
)
def test_fork_and_exec(user_box, command, compiled, compare, name, flags):
    argv = (compiled("spawner"), str(BATCH), "/usr/bin/true")
    gated = user_box.spawn([command, "run", *flags, "--", *argv], **PIPES)
    bare = user_box.spawn(argv, **PIPES)
    compare(f"{BATCH} fork+execs with {name} / bare", rounds_of(gated), rounds_of(bare), rounds=ROUNDS, at_most=1.45)
    logs = user_box.home.glob(".local/state/enforcer/sessions/*/audit.jsonl")
    assert sum(log.read_text().count('"event":"execve"') for log in logs) >= BATCH * ROUNDS
