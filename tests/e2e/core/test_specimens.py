"""What version 1 of each stored format holds opens whole through today's commands."""

import json
import os
import tarfile

import pytest

from tests.harness.box import Box
from tests.harness.layers import LAYERS
from tests.harness.machine import CHECKOUT, UID, system
from tests.specimens.home import neutral_home
from tests.specimens.write_v1 import READINGS

SPECIMENS = CHECKOUT / "tests/specimens/v1"
READ_THEN = json.loads((SPECIMENS / "readings.json").read_text())
SESSION = READ_THEN["sessions"][0]["id"]
CONFIG, STATE = ".config/enforcer", ".local/state/enforcer"
POLICY = f"~/{CONFIG}/policies/agent.toml"
SHOW_THE_RULES = "sh -c 'echo $GREETING; uname || echo no uname; cat private.txt || echo no file'"


@pytest.fixture
def alice(command, warm_cache):
    """A home that holds the specimens, with an empty workspace."""
    with neutral_home() as home:
        box = Box(command, LAYERS["rootless"], home)
        box.env["PATH"] += f":{command.parent}"
        system("cp", "-a", warm_cache, box.mkdir(home / ".cache"))
        system("tar", "-xpf", SPECIMENS / "home.tar.gz", "-C", home)
        system("chown", "-R", f"{UID}:{UID}", home)
        yield box
        box.close()


def output(box, script):
    result = box.bare(script)
    assert result.status == 0, result
    return result.out


def stored():
    """Return the content of each file among the specimens, by its path in the home."""
    with tarfile.open(SPECIMENS / "home.tar.gz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def as_far_as(old, new):
    """Return ``new`` without the fields that ``old`` lacks, since a later release may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


@pytest.mark.parametrize("name", READINGS)
def test_a_listing_says_all_that_it_said_then(alice, name):
    now = json.loads(output(alice, f"enforcer {READINGS[name]}"))
    assert as_far_as(READ_THEN[name], now) == READ_THEN[name]


def test_the_audit_log_has_every_event(alice):
    written = stored()[f"{STATE}/sessions/{SESSION}/audit.jsonl"].splitlines()
    assert len(written) == 9
    printed = output(alice, f"enforcer log --json {SESSION}").splitlines()
    assert list(map(json.loads, printed)) == list(map(json.loads, written))
    assert "no-uname" in output(alice, f"enforcer log --denied {SESSION}")


@pytest.mark.parametrize("source", [f"--policy {POLICY}", f"--session {SESSION}"], ids=["policy", "session"])
def test_the_rules_still_hold(alice, source):
    alice.write("private.txt", "leaked\n")
    if source.startswith("--session"):
        output(alice, f"rm {POLICY}")
    assert output(alice, SHOW_THE_RULES) == "\nLinux\nleaked\n"
    assert output(alice, f"enforcer run {source} -- {SHOW_THE_RULES}") == "hello\nno uname\nno file\n"
    hosts = ("docs.example.org", "other.example.org")
    assert [alice.bare(f"enforcer why {source} connect {host}").status for host in hosts] == [0, 1]


def test_the_checkpoint_gives_the_workspace_back(alice):
    output(alice, "enforcer undo")
    assert output(alice, "cat latest private.txt; ./build.sh") == "first draft\nnot for agents\nbuilt\n"
    assert os.readlink(alice.workspace / "latest") == "notes/draft.txt"
    assert output(alice, "git fsck --strict && git log --format=%s") == "Add the build script\n"


def test_the_trash_gives_the_file_back(alice):
    output(alice, f"enforcer trash restore {READ_THEN['trash'][0]['token']}")
    assert (alice.workspace / "notes/draft.txt").read_text() == "first draft\n"


def test_the_same_run_gives_the_same_git_snapshot_and_keeps_the_old_record(alice):
    """No command reads a snapshot. Users' scripts do, and compare the hashes of one with another's."""
    record = f"{STATE}/git-snapshots/runs/{SESSION}-1/snapshot.json"
    old = json.loads(stored()[record])
    output(alice, "enforcer undo")
    flags = ["--policy", alice.home / POLICY[2:], "--git-snapshot"]
    assert alice.run(*old["command"], flags=flags).status == old["status"]
    new = json.loads((alice.home / STATE / "git-snapshots/latest.json").read_text())
    assert new["id"] != old["id"] and new.keys() >= old.keys()
    assert as_far_as(old["git"], new["git"]) == old["git"]
    assert (alice.home / record).read_bytes() == stored()[record]


def test_the_signature_verifies_and_the_private_key_signs(alice):
    assert "(alice)" in output(alice, f"enforcer policy verify {POLICY}")
    output(alice, f"echo '# edited' >> {POLICY}")
    assert alice.bare(f"enforcer policy verify {POLICY}").status == 1
    assert "(alice)" in output(alice, f"enforcer policy sign {POLICY} && enforcer policy verify {POLICY}")


def test_the_backup_restores_every_file(alice):
    output(alice, f"rm -r ~/{CONFIG} ~/{STATE} && enforcer restore -i ~/backup.tar.gz --verify")
    saved = {name: data for name, data in stored().items() if name.startswith((CONFIG, f"{STATE}/sessions"))}
    assert len(saved) == 6
    assert {name: (alice.home / name).read_bytes() for name in saved} == saved
