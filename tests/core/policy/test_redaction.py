"""What counts as a secret, and its removal from logged text."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from enforcer.core.policy.redaction import REDACTED, Redactor, looks_secret

FILLER = "a1b2c3d4" * 4


@pytest.mark.parametrize(
    "name",
    ["GH_TOKEN", "GHTOKEN", "api_key", "PGPASSWORD", "MYSQL_PWD", "PWD_SECRET", "SSH_AUTH_SOCK", "MY_PRIVATEKEY"],
)
def test_secret_names(name):
    assert looks_secret(name, "x")


@pytest.mark.parametrize(
    "name", ["PATH", "PWD", "OLDPWD", "GIT_AUTHOR_NAME", "GIT_CONFIG_KEY_0", "MAX_TOKENS", "TOKENIZERS_PARALLELISM"]
)
def test_ordinary_names(name):
    assert not looks_secret(name, "/usr/bin")


@pytest.mark.parametrize(
    ("value", "secret"), [("postgres://me:pw@db/x", True), (f"ghp_{FILLER}", True), ("postgres://db:5432/x", False)]
)
def test_a_value_can_give_a_secret_away(value, secret):
    assert looks_secret("URL", value) == secret


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ([f"sk-{FILLER}"], ["#"]),
        (["AKIA" + "A" * 16], ["#"]),
        (["https://me:pw@a.test/x"], ["https://me:#@a.test/x"]),
        (["-H", f"Authorization: Bearer {FILLER}"], ["-H", "Authorization: Bearer #"]),
        (["--password=hunter2"], ["--password=#"]),
        (["--token", "x", "y"], ["--token", "#", "y"]),
        (["task-runner-with-a-long-name-2", "https://a.test:80", "me@b.test"], None),
    ],
)
def test_shapes(argv, expected):
    assert Redactor({}).argv(argv) == [word.replace("#", REDACTED) for word in expected or argv]


def test_short_values_and_paths_stay():
    redactor = Redactor({"USE_AUTH": "true", "SSH_AUTH_SOCK": "/run/agent.sock"})
    assert redactor.text("true /run/agent.sock") == "true /run/agent.sock"


fragments = st.sampled_from(["x://a", ":", "@", "token=", "abcdefgh", " ", "--token", "ghp_", FILLER, "\udcff"])
arguments = st.lists(st.lists(fragments, max_size=4).map("".join), min_size=1, max_size=5)


@given(arguments)
@example(["x://a:", "rm", "-rf", "@"])
def test_redaction_never_reaches_across_arguments(argv):
    redactor = Redactor({})
    for before, word, logged in zip(["", *argv[:-1]], argv, redactor.argv(argv), strict=True):
        assert logged == (REDACTED if before == "--token" else redactor.text(word))
