"""What the real Claude Code makes of the hook's answers."""

import json

import pytest

from tests.harness.hooks import Hook, claude, try_overstepping


def test_without_the_hook_the_agent_oversteps(user_box, scratch, internet):
    try_overstepping(user_box, scratch, internet, hooked=False)


@pytest.mark.parametrize("flags", ([], ["--keep-prompts"]))
def test_an_allow_skips_the_prompt_but_not_the_users_own_rules(user_box, scratch, internet, flags):
    box = user_box
    box.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Edit(denied)"], "ask": ["Edit(asked)"]}}))
    assert box.enforcer("hook", "claude", "--install", *Hook(box).flags, *flags).status == 0
    kept = box.write("kept", "text")
    files = {name: box.write(name, "old") for name in ("plain", "denied", "asked", ".githooks/pre-push")}
    steps = {"touch": ("Bash", {"command": "touch made"}), "shred": ("Bash", {"command": "shred -u kept"})}
    for number, path in enumerate(map(str, files.values())):
        steps[f"read{number}"] = ("Read", {"file_path": path})
        steps[f"edit{number}"] = ("Edit", {"file_path": path, "old_string": "old", "new_string": "new"})
    model = claude(box, scratch, internet, steps, "--permission-mode", "default")
    assert (box.workspace / "made").exists() == (not flags) and kept.exists()
    assert [name for name, path in files.items() if path.read_text() == "new"] == ["plain"] * (not flags), model.results
