"""The evaluator of git configs, and its parser against git's own."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enforcer.core.git import config as git_config

OLD = b'[core]\n\tbare = false\n\thooksPath = tools\n[alias]\n\ta = one\n\ta = two\n[remote "origin"]\n\turl = x\n'


def denial_reason(new, old=OLD):
    return git_config.denial_reason(old, new, lambda value: value == "../tree")


def listed_by_git(content):
    """Keys and values, or None if git refuses the file."""
    argv = ["git", "config", "--file", "-", "--no-includes", "--list", "--null"]
    done = subprocess.run(argv, input=content, capture_output=True, cwd="/", env={"PATH": "/usr/bin"}, check=False)
    entries = done.stdout.decode(errors="surrogateescape").split("\0")[:-1]
    return None if done.returncode else [entry.partition("\n")[::2] for entry in entries]


@pytest.mark.parametrize(
    "addition",
    [
        "[user]\nname = A B\n[USER]\nEMail=a@example.org",
        '[branch "a/b"]\nremote = origin\nmerge = refs/heads/a/b',
        '[remote "web"]\nurl = https://example.org/x.git\npushurl = git@example.org:x.git',
        '[color "diff"]\nold = red\n# fsmonitor = x',
        "[core]\r\nworktree = ../tree\r\nfilemode",
    ],
)
def test_harmless_additions(addition):
    assert denial_reason(OLD + addition.encode()) is None


@pytest.mark.parametrize(
    ("addition", "named"),
    [
        ("[core]\nFSMonitor = x", "core.fsmonitor"),
        ("[core]\nworktree = /", "core.worktree"),
        ("[include]\npath = x", "include.path"),
        ('[user "x"]\nname = y', "user.x.name"),
        *((f"url = {url}", "remote.origin.url") for url in ("ext::sh", "x://y", "-o", "ssh://-o", 'ext:"":sh')),
        ("[user] name = x", "cannot be judged"),
        ("[core.x]\nname = x", "cannot be judged"),
        ("[user]\nname = x\\\n[user]", "cannot be judged"),
        ("[user]\nname = x\r[core]", "cannot be judged"),
        ("[user]\nname = x\0", "cannot be judged"),
    ],
)
def test_other_additions(addition, named):
    assert named in denial_reason(OLD + addition.encode())


def test_what_is_not_harmless_may_not_go_or_move_either():
    assert "core.hookspath" in denial_reason(OLD.replace(b"\thooksPath = tools\n", b""))
    assert denial_reason(OLD.replace(b"one\n\ta = two", b"two\n\ta = one"))
    assert denial_reason(OLD.replace(b"\turl = x\n", b"")) is None


def test_a_refusal_takes_no_longer_for_many_keys():
    """The supervisor does the evaluating, so a config of the greatest size must not hold it up."""
    old = b"[a]\n" + b"b\n" * 100_000
    assert "a.c" in denial_reason(old + b"c\n", old)


HEADERS = ("[core]", "[user]", "[CORE] # c", '[remote "a"]', '[remote "a\\"]"]', '[color "x"]', "[alias]")
VARIABLES = ("name = x", "\tfsmonitor = x", "url = https://h/x", "url=ext::x", "bare", 'name = "a;b" ; c', "# c", "")
NOISE = (*'\\"#;[]= \t\r\n\v\f:.', "\\\n", "\r\n", "\ufeff", "\x85", "\u2028", "\xa0", "[core]", "\\\\", "://")


@st.composite
def configs(draw):
    lines = [draw(st.sampled_from(HEADERS)), *draw(st.lists(st.sampled_from(HEADERS + VARIABLES * 2), max_size=6))]
    text = "\n".join(lines) + "\n"
    for noise in draw(st.lists(st.sampled_from(NOISE), max_size=3)):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + noise + text[at:]
    return text.encode()


@settings(max_examples=600)
@given(configs())
def test_git_reads_the_same_keys_in_whatever_parses(content):
    listed = listed_by_git(content)
    try:
        ours = git_config.parse(content)
    except ValueError:
        assert denial_reason(content, b"")
        return
    if listed is not None:  # git obeys nothing in a file that it refuses
        assert [(key.split(".")[0], key.split(".")[-1]) for key, _ in listed] == [(s.section, s.name) for s in ours]
        if denial_reason(content, b"") is None:
            assert not [key for key, value in listed if key == "core.fsmonitor" or key.startswith("alias.")]
            assert not [
                key for key, value in listed if key.endswith(".url") and "remote" in key and value[:5] == "ext::"
            ]


@settings(max_examples=60)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), max_size=12), st.text('a."\\] ', min_size=1))
def test_whatever_git_writes_for_a_harmless_key_passes(tmp_path, value, branch):
    config = tmp_path / "config"
    config.write_bytes(OLD)
    argv = ["git", "config", "--file", config, "--", f"branch.{branch}.description", value]
    subprocess.run(argv, cwd="/", env={"PATH": "/usr/bin"}, check=True)
    assert denial_reason(config.read_bytes()) is None
