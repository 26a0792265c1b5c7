"""A session whose log outgrows its cap, and every command that reads one."""

import json

from tests.harness.sessions import *  # noqa: F403

POLICY = """
meta = { extends = ["balanced"], default_action = "allow" }
audit = { max_size = "1M" }
rule = [{ id = "no-id", action = "deny", exe_basename = "id" }]
"""
NOISE = "word=$(printf %020000d 0); for i in {1..80}; do /bin/true $word; done"


def test_noise_does_not_push_out_a_denial_and_every_reader_tells_of_the_gap(user):
    result = user.box.sh(f"id; {NOISE}", policy=POLICY)
    assert result.status == 0 and "the audit log has reached 1 MiB" in result.err
    directory = user.directory / result.events[0]["session"]
    assert sum(each.stat().st_size for each in directory.glob("audit*")) <= 1 << 20 < user.box.log.stat().st_size

    events = [json.loads(line) for line in user("log", "--json").out.splitlines()]
    (gap,) = (each for each in events if each["event"] == "gap")
    assert [each.get("rule_id", each["event"]) for each in events[:4]] == ["sandbox_config", "<launch>", "no-id", "gap"]
    assert len(events) - 1 + gap["allowed"] == len(result.events) and events[-1]["event"] == "exit"

    note = f"the log has a gap: {gap['allowed']} allowed events were dropped"
    why = user("why", "last")
    assert "[no-id]" in why.out and note in why.err
    assert note in user("report").out
    assert note in user("policy", "generate", "last").out
    assert note in user("policy", "replay", "last", "--profile", "balanced").out

    before = set(directory.glob("audit*"))
    assert user("prune").status == 0 and set(directory.glob("audit*")) == before
    assert user("prune", "--logs").status == 0 and not directory.exists()
