"""Fork, exec and wait with an exec rule to judge, against the same without the enforcer."""

from bench.worker import PIPES, rounds_of

BATCH, ROUNDS = 25, 200


def test_evaluated_fork_and_exec(user_box, command, compiled, compare):
    argv = (compiled("spawner"), str(BATCH), "/usr/bin/true")
    gated = user_box.spawn([command, "run", "--block-command", "curl", "--", *argv], **PIPES)
    bare = user_box.spawn(argv, **PIPES)
    compare(
        f"{BATCH} fork+execs with an exec rule / bare", rounds_of(gated), rounds_of(bare), rounds=ROUNDS, at_most=1.45
    )
    logs = user_box.home.glob(".local/state/enforcer/sessions/*/audit.jsonl")
    assert sum(log.read_text().count('"event":"execve"') for log in logs) >= BATCH * ROUNDS
