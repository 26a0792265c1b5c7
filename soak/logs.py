"""Read audit logs strictly, a line at a time. The enforcer's own reader would pass over a torn line."""

import json
from collections import Counter

MIB = 1 << 20


def policy(cap, rest=""):
    """``cap`` is in MiB."""
    return f"""
        meta = {{ extends = ["balanced"], default_action = "allow" }}
        audit = {{ max_size = "{cap}M" }}
        rule = [{{ id = "no-id", action = "deny", exe_basename = "id" }}]
        {rest}
    """


def events(*paths):
    for path in paths:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                assert line.endswith(b"}\n"), f"{path}:{number} is torn: {line[-200:]}"
                yield json.loads(line)


def assert_session_matches(directory, copy, cap, figures, runs=1):
    """Each line of the session in the ``--audit`` copy is in the session's own log too, or is counted by its gap."""
    files = sorted(directory.glob("audit*.jsonl"))
    size = sum(path.stat().st_size for path in files)
    assert size <= cap * MIB * (1 + (runs - 1) / 16)  # each further run may hold a part open
    gap, kept = {"allowed": 0, "repeats": 0, "last_part": 0}, Counter()
    for event in events(*files):
        if event["event"] == "gap":
            gap = event
        else:
            kept[_identity(event)] += 1
    absent, verdicts, counted, total = Counter(), Counter(), Counter(), 0
    for event in (each for each in events(copy) if each["session"] == directory.name):
        total += 1
        if kept[identity := _identity(event)]:
            kept[identity] -= 1
        else:
            absent["allowed" if event.get("action") == "allow" else event.get("action", event["event"])] += 1
        if "action" in event:
            verdicts[event["action"]] += 1
        elif event["event"] == "exit":
            assert event["dropped"] == 0
            counted.update(event["verdicts"])
    figures["audit lines"] = f"{total}; {size / MIB:.1f} of {cap} MiB, after dropping {gap['last_part']} parts"
    assert not +kept, "the session's log has lines that the copy lacks"
    assert absent == Counter(allowed=gap["allowed"], deny=gap["repeats"])
    assert verdicts == counted
    return gap


def _identity(event):
    return hash(repr([item for item in event.items() if item[0] != "part"]))
