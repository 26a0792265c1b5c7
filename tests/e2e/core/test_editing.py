"""What helps in a shell and an editor. tests/tools has zsh and fish."""

import json

from tests.harness import shells


def test_bash_completes(user_box):
    cases = shells.cases(user_box)
    assert shells.completed(user_box, "bash", cases) == list(cases.values())


def test_the_schema_is_printed(user_box):
    assert (
        "deny_globs" in json.loads(user_box.enforcer("policy", "schema").out)["properties"]["filesystem"]["properties"]
    )
