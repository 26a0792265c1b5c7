"""The [env] section, and what is logged of a secret variable."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.policy.redaction import REDACTED, Redactor

OUTSIDE = {"PATH": "/bin", "GH_TOKEN": "t", "AWS_REGION": "r", "TMPDIR": "/mine"}


@pytest.mark.parametrize(
    ("block", "flags", "expected"),
    [
        ("", {}, {"PATH": "/bin", "GH_TOKEN": None, "TMPDIR": "/tmp"}),
        ("pass = 'GH_*'", {}, {"GH_TOKEN": "t"}),
        ("drop = 'AWS_*'", {}, {"AWS_REGION": None}),
        ("drop = '*'\npass = 'PATH'", {}, {"PATH": "/bin", "AWS_REGION": None, "TMPDIR": "/tmp"}),
        ("drop = 'AWS_*'", {"pass": ["AWS_REGION"]}, {"AWS_REGION": "r"}),
        ("pass = 'TMPDIR'", {}, {"TMPDIR": "/mine"}),
        ("drop = 'TMPDIR'", {}, {"TMPDIR": None}),
        ("set = { GH_TOKEN = '${TOOL}', A = '~/a', B = '' }", {}, {"GH_TOKEN": "make", "A": "/h/a", "B": ""}),
        ("set = { A = 'file' }", {"set": {"A": "${literal}"}}, {"A": "${literal}"}),
    ],
)
def test_variables(shelf, block, flags, expected):
    policy = shelf.load(f"[meta]\nextends = 'strict'\n[env]\n{block}", env=flags)
    inside, withheld = policy.environment.apply(OUTSIDE)
    assert {name: inside.get(name) for name in expected} == expected
    assert withheld == sorted(OUTSIDE.keys() - inside.keys())


def test_a_file_can_drop_what_a_profile_passes(shelf):
    outside = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy"}
    assert shelf.load(profiles=["claude"]).environment.apply(outside)[1] == []
    assert shelf.load("[env]\ndrop = '*_TOKEN'", profiles=["claude"]).environment.apply(outside)[1] == [*outside]


@given(st.lists(st.text("abc-", max_size=4), min_size=1, max_size=5), st.text("XYZ019+/\\ é", min_size=8, max_size=20))
def test_a_secret_variable_never_survives(words, secret):
    argv = [f"{word}{secret}{word}" for word in words]
    assert Redactor({"MY_COLOUR": secret}).argv(argv) == argv
    assert Redactor({"MY_SECRET": secret}).argv(argv) == [f"{word}{REDACTED}{word}" for word in words]
