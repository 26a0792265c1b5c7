import os
import select

import pytest

from enforcer.core.policy.redaction import Redactor
from enforcer.features.secrets.references import SecretRef
from enforcer.features.secrets.sources.exposure import source_variables


@pytest.mark.parametrize("content", [b"a b", b"a b\n", b"\xef\xbb\xbfa b\r\n\r\n", "a b\r\n".encode("utf-16")])
def test_files_as_people_save_them(read, tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    assert read("file:~/key") == "a b"


@pytest.mark.parametrize(
    ("content", "words"),
    [(b" \n", "empty"), (b"hunter2\xff", "not UTF-8"), (b"hunter2\0", "NUL"), (b"hunter2" * 10_000, "larger than 64")],
    ids=range(4),
)
def test_content_that_is_no_secret(read, tmp_path, content, words):
    (tmp_path / "key").write_bytes(content)
    for error in (read("file:~/key"), read("cmd:cat ~/key")):
        assert words in error and "hunter2" not in error


def test_only_a_regular_file_with_one_name_is_read(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "key").write_text("value")
    os.link(tmp_path / "key", tmp_path / "twin")
    assert "not a regular file" in read("file:~/pipe")
    assert "symbolic links" in read("file:~/loop")
    assert "cannot be hidden" in read("file:/dev/stdin")
    assert "hard link" in read("file:~/key")


def test_commands(read):
    assert read("cmd:printf 'a\\nb\\n'") == "a\nb"
    assert read("cmd:sh -c 'pwd; cat'") == "/"
    assert read("cmd:echo op://vault/item https://example.com/a") == "op://vault/item https://example.com/a"
    failed = read("cmd:sh -c 'echo hunter2; echo hunter2 >&2; exit 3'")
    assert failed == "secret cmd:sh: it ended with status 3; run it yourself to see why"
    assert "no such program" in read("cmd:no-such-program")
    assert "larger than" in read("cmd:yes")
    assert "no answer within 0.1 s" in read("cmd:sleep 1000", ENFORCER_SECRET_TIMEOUT=0.1)
    assert "number of seconds" in read("cmd:true", ENFORCER_SECRET_TIMEOUT="soon")


def test_an_agent_that_a_command_leaves_behind_is_not_waited_for(read, tmp_path):
    os.mkfifo(tmp_path / "release")
    assert read("cmd:sh -c 'cat ~/release & echo value'") == "value"
    (tmp_path / "release").write_text("")


def test_what_opens_a_source_is_withheld():
    environment = {"VAULT_TOKEN": "a long token", "OP_SESSION_me": "a long session", "VAULT_ADDR": "https://vault"}
    secrets = [SecretRef("vault", "kv/a", "b"), SecretRef("cmd", "sh", "", ("-c", "/usr/bin/op read x | head -1"))]
    names, values = source_variables(secrets, environment)
    assert names & environment.keys() == {"VAULT_TOKEN", "OP_SESSION_me"}
    assert values == {"a long token", "a long session"}


def test_each_line_of_a_long_value_is_redacted():
    redactor = Redactor({})
    redactor.add(f"{'a' * 40}\n{'b' * 40}\nend")
    assert redactor.text(f"echo {'b' * 40} end") == "echo <redacted> end"


def test_a_command_that_times_out_takes_its_descendants_with_it(read, tmp_path):
    os.mkfifo(tmp_path / "held")
    held = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    line = "cmd:sh -c 'exec 3> ~/held; (sleep 30; true) & echo started >&3; yes'"
    assert "larger than" in read(line)  # which ends it as the time limit does, and needs no guess at a time
    assert os.read(held, 99) == b"started\n"
    assert select.select([held], [], [], 20)[0] and os.read(held, 99) == b""
    os.close(held)


@pytest.mark.parametrize(
    "words",
    [("gh", "auth", "token"), ("env", "A=1", "gh", "auth"), ("bash", "-lc", 'echo "$(gh auth token)"|head')],
)
def test_a_known_program_is_seen_behind_a_wrapper_and_gh_closes_the_keyring(words):
    names, _ = source_variables([SecretRef("cmd", words[0], "", words[1:])], {"GH_TOKEN": "a long token"})
    assert names >= {"GH_TOKEN", "DBUS_SESSION_BUS_ADDRESS"}
    assert not source_variables([SecretRef("cmd", "cat", "", ("/keys/gh",))], {"GH_TOKEN": "a long token"})[0]
