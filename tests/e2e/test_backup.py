"""``enforcer backup`` and ``restore``, in a home of the test's own."""

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile

import pytest

from enforcer.recovery.backup_format import BadArchiveError, Reader
from tests.harness.box import wait_until

POLICY = '[meta]\nextends = ["balanced"]\n[env]\nset = { API_TOKEN = "${OUTER:-}", EDITOR = "vi" }\n'
CONFIG, STATE = ".config/enforcer", ".local/state/enforcer"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def archive(files, version=1, listed=None, kind=tarfile.REGTYPE):
    def item(path, data):
        return {"path": path, "size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "mode": 0o6777, "mtime": 1}

    manifest = {"v": version, "left_out": [], "files": [item(*each) for each in (files if listed is None else listed)]}
    with tarfile.open(fileobj=(raw := io.BytesIO()), mode="w:gz") as tar:
        for name, data in [("manifest.json", json.dumps(manifest).encode()), *files]:
            member = tarfile.TarInfo(name)
            member.size, member.type = len(data), tarfile.REGTYPE if name == "manifest.json" else kind
            tar.addfile(member, io.BytesIO(data))
    return raw.getvalue()


def restore(box, data, *flags):
    return box.enforcer("restore", "-i", box.write("given.tar.gz", data), *flags)


def test_a_round_trip_keeps_sessions_usable_and_leaves_secrets_out(user_box):
    box, config, state = user_box, user_box.home / CONFIG, user_box.home / STATE
    box.write(config / "policies/mine.toml", b"\xef\xbb\xbf" + POLICY.replace("\n", "\r\n").encode())
    assert box.enforcer("policy", "keygen").status == 0
    assert box.run("true", flags=["--policy", "mine"]).status == 0
    wanted = contents(config), contents(state / "sessions")
    secrets = {
        config / "policies/env.toml": '[env]\nset = { DB_PASSWORD = "hunter-one" }\n',
        config / "policies/default.toml": '[env]\nset = { DB_PASSWORD = "${X:-hunter-two}" }\n',
        config / "policies/proxy.toml": '[network]\nupstream_proxy = "http://me:hunter-three@proxy.example:3128"\n',
        config / "token.txt": "hunter-four",
        state / "totp.json": "hunter-five",
        state / "agents": "hunter-six",
    }
    for path, text in secrets.items():
        box.write(path, text)
    result = box.enforcer("backup", "-o", "b.tar.gz", "--verify")
    saved = box.workspace / "b.tar.gz"
    assert result.status == 0 and saved.stat().st_mode & 0o777 == 0o600 and os.listdir(box.workspace) == ["b.tar.gz"]
    assert all(str(path) in result.err for path in (*secrets, state / "signing"))
    assert not any(word in gzip.decompress(saved.read_bytes()) for word in (b"hunter", b"PRIVATE KEY"))
    shutil.rmtree(config)
    shutil.rmtree(state)
    assert "mine.toml" in box.enforcer("restore", "-i", saved, "--dry-run").out
    assert not config.exists() and not state.exists()
    assert box.enforcer("restore", "-i", saved, "--verify").status == 0
    assert (contents(config), contents(state / "sessions")) == wanted
    assert box.run("true", flags=["--session", "last"]).status == 0
    longer = contents(state / "sessions")
    assert "has grown" in box.enforcer("restore", "-i", saved).err and contents(state / "sessions") == longer


GOOD = ("config/a.toml", b"a" * 5000)
BAD = {
    "empty": lambda: b"",
    "text": lambda: b"not an archive",
    "cut": lambda: archive([GOOD])[:-4],
    "checksum": lambda: archive([GOOD])[:-8] + bytes(8),
    "content": lambda: archive([GOOD], listed=[(GOOD[0], b"b" * 5000)]),
    "dots": lambda: archive([GOOD, ("config/../../x", b"")]),
    "absolute": lambda: archive([("/config/x", b"")]),
    "elsewhere": lambda: archive([("sessions/a/totp.json", b"")]),
    "symlink": lambda: archive([("config/x", b"")], kind=tarfile.SYMTYPE),
    "hard link": lambda: archive([("config/x", b"")], kind=tarfile.LNKTYPE),
    "device": lambda: archive([("config/x", b"")], kind=tarfile.CHRTYPE),
    "twice": lambda: archive([GOOD, GOOD]),
    "file and folder": lambda: archive([GOOD, (GOOD[0] + "/x", b"")]),
    "unlisted": lambda: archive([GOOD], listed=[]),
    "missing": lambda: archive([], listed=[GOOD]),
    "newer": lambda: archive([GOOD], version=2),
    "bomb": lambda: archive([("config/x", bytes(65 << 20))]),
    "header bomb": lambda: archive([("x" * (1 << 20), b"")], listed=[]),
    "trailing bomb": lambda: archive([GOOD]) + gzip.compress(bytes(1 << 20)),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_archive_is_refused(tmp_path, fault):
    (tmp_path / "b").write_bytes(BAD[fault]())
    with open(tmp_path / "b", "rb") as file, pytest.raises(BadArchiveError, match="b is refused"):
        Reader(file, "b").check()


def test_nothing_is_written_before_the_last_byte_is_checked(user_box):
    result = restore(user_box, BAD["cut"]())
    assert result.status == 1 and "cut short" in result.err
    assert not (user_box.home / CONFIG).exists() and not (user_box.home / STATE).exists()


def test_a_file_that_differs_is_kept_once(user_box):
    user_box.write(user_box.home / CONFIG / "a.toml", "mine")
    for _ in range(2):
        assert restore(user_box, archive([GOOD])).status == 0
        assert sorted(contents(user_box.home / CONFIG).values()) == [GOOD[1], b"mine"]
    assert (user_box.home / CONFIG / "a.toml").stat().st_mode == 0o100644


@pytest.mark.parametrize("link", ["policies", "policies/b.toml"])
def test_a_link_at_the_destination_is_not_followed(user_box, link):
    path = user_box.home / CONFIG / link
    user_box.mkdir(path.parent)
    path.symlink_to(user_box.outside / link.partition("/")[2])
    result = restore(user_box, archive([GOOD, ("config/policies/b.toml", b"b")]))
    assert result.status == 125 and "symlink" in result.err
    assert not os.listdir(user_box.outside) and not (user_box.home / CONFIG / "a.toml").exists()


def test_a_live_session_is_left_alone(user_box):
    user_box.start_run("sh", "-c", "touch up; exec sleep 60")
    wait_until((user_box.workspace / "up").exists)
    [folder] = (user_box.home / STATE / "sessions").iterdir()
    policy = (folder / "policy.json").read_bytes()
    assert "is running" in restore(user_box, archive([(f"sessions/{folder.name}/policy.json", b"{}")])).err
    assert (folder / "policy.json").read_bytes() == policy


def test_a_killed_restore_is_finished_by_the_next(user_box):
    files = [(f"config/{number:04}.toml", b"%d" % number) for number in range(600)]
    given = user_box.write("given.tar.gz", archive(files))
    first = user_box.start("restore", "-i", given)
    wait_until((user_box.home / CONFIG / "0000.toml").exists)
    first.kill()
    first.wait()
    assert user_box.enforcer("restore", "-i", given, "--verify").status == 0
    assert contents(user_box.home / CONFIG) == {name.removeprefix("config/"): data for name, data in files}
