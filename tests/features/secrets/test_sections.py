"""References, ``[[secret]]`` and ``[dlp]``."""

import pickle

import pytest

from enforcer.api.render import render
from enforcer.features.gateway.dlp.section import PATTERNS, CustomPattern, Dlp, dlp_of
from enforcer.features.secrets.references import SecretRef, for_credential_key, parse_reference
from enforcer.features.secrets.section import deliveries_of

HEAD = '[meta]\ndefault_action = "allow"\n'
ONCE = '[[secret]]\nname = "db"\nsecret = "env:DB"\ndeliver = "once"\n'
CHILD = ONCE.replace("once", "child")
CUSTOM = '[[dlp.custom_patterns]]\nname = "staff"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("env:KEY", SecretRef("env", "KEY")),
        ("file:~/keys//a", SecretRef("file", "/h/keys/a")),
        ("keyring:team/db", SecretRef("keyring", "team/db")),
        ("vault://kv/a/b#key", SecretRef("vault", "kv/a/b", "key")),
        ("cmd:~/bin/get 'a b' ${TOOL}", SecretRef("cmd", "/h/bin/get", "", ("a b", "make"))),
    ],
)
def test_references(context, text, expected):
    assert pickle.loads(pickle.dumps(parse_reference(text, context))) == expected


@pytest.mark.parametrize(
    "text",
    [
        *(
            "hunter2",
            "user:hunter2",
            "env:",
            "env:$hunter2",
            "file:hunter2",
            "file:/a/../hunter2",
            "keyring:../hunter2",
        ),
        *("vault://kv#hunter2", "vault://kv/hunter2", "vault://kv/../sys#hunter2"),
        *("cmd:./hunter2", "cmd:a 'hunter2", "cmd:a hunter2 | b", "cmd:''"),
    ],
)
def test_a_bad_reference_is_not_repeated(shelf, text):
    error = shelf.error(HEAD + ONCE.replace("env:DB", text))
    assert error.startswith("policy.toml:5: secret.secret: ") and "hunter2" not in error


def test_credential_keys():
    found = [for_credential_key(name).fallback for name in ("openai", "my-api", "github_token")]
    assert found == ["OPENAI_API_KEY", "MY_API_API_KEY", "GITHUB_TOKEN"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ONCE + ONCE, "used twice"),
        (ONCE.replace('deliver = "once"', ""), "say how to deliver"),
        (ONCE.replace("once", "onse"), "did you mean 'once'"),
        (ONCE.replace('secret = "env:DB"', ""), "say where"),
        (ONCE.replace('name = "db"', ""), "needs a name"),
        (ONCE.replace('"db"', '"a-b"').replace("once", "env"), "a variable's name"),
        (ONCE + 'credential_key = "db"', "means the same"),
        (ONCE + 'children = ["/bin/x"]', "does not go with"),
        (ONCE + 'sha256 = "abc"', "64 hexadecimal"),
        (CHILD, "list who may have it"),
        (CHILD + 'children = [{ pth = "/bin/x" }]', "did you mean 'path'"),
        (CHILD + "children = [7]", "expected a table"),
        ('[dlp]\nmode = "mask"', "unknown value"),
        ('[dlp]\npatterns = ["emails"]', "did you mean 'email'"),
        ("[dlp]\npatterns = []", "nothing to look for"),
        (CUSTOM, "needs a name and a regex"),
        (CUSTOM + "regex = '(?=a)b'", "RE2"),
        (CUSTOM + "regex = 'a*'", "matches empty text"),
        (CUSTOM.replace("staff", "email") + "regex = 'a'", "already a pattern's name"),
    ],
)
def test_mistakes(shelf, text, words):
    error = shelf.error(HEAD + text)
    assert error.startswith("policy.toml:") and words in error


def test_merging_and_printing(shelf, context):
    shelf.write("base.toml", ONCE + '[dlp]\nmode = "audit"\npatterns = "email"\n' + CUSTOM + "regex = 'E\\d+'")
    text = HEAD + 'extends = "base.toml"\n[dlp]\nmode = "block"\npatterns = ["phone"]\n'
    policy = shelf.load(text + CHILD + 'children = ["psql", { path = "./tool" }]')
    assert dlp_of(policy) == Dlp("block", ("email", "phone"), (CustomPattern("staff", r"E\d+", "[REDACTED_STAFF]"),))
    (delivery,) = deliveries_of(policy)
    assert [each.program for each in delivery.receivers] == ["psql", "/h/w/tool"]
    again = shelf.load(render(policy, context))
    assert (dlp_of(again), deliveries_of(again)) == (dlp_of(policy), deliveries_of(policy))
    assert dlp_of(shelf.load(HEAD + "[dlp]")) == Dlp("redact", PATTERNS)


def test_hiding_a_secrets_own_file_does_not_pass_for_a_restriction(shelf):
    text = 'meta.extends = []\n[[secret]]\nname = "X"\nsecret = "file:/h/token"\ndeliver = "env"'
    assert "restricts nothing" in shelf.error(text)
