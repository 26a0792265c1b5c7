"""Signed policies."""

import base64
import hashlib
import json
import os

import pytest

from tests.harness.governing import keygen, policy_command, signed, trust_on_machine
from tests.harness.layers import SIGNABLE_LAYERS

POLICY = '[meta]\nextends = ["balanced"]\n'
ENFORCE = ["--signing", "enforce"]
PRIVATE = ".local/state/enforcer/signing/private.key"


def touch(box, policy, *flags):
    """Runs under the policy, and says whether the command did."""
    result = box.run("touch", "ran", flags=[*(["--policy", policy] if policy else []), *flags])
    ran = (box.workspace / "ran").exists()
    (box.workspace / "ran").unlink(missing_ok=True)
    assert ran == (result.status == 0), result
    return result


def test_openssl_agrees_with_the_formats(user_box):
    box = user_box
    key = keygen(box, "--label", "alice")
    policy = signed(box, "p.toml", b"\xef\xbb\xbf" + POLICY.replace("\n", "\r\n").encode())
    entry = json.loads((box.home / f".config/enforcer/keys/{key}.json").read_text())
    signature = json.loads((box.workspace / "p.toml.sig").read_text())
    assert hashlib.sha256(base64.b64decode(entry["public_key"])).hexdigest() == key == signature["key_id"]
    assert (entry["version"], signature["version"]) == (1, 2) and (box.home / PRIVATE).stat().st_mode & 0o777 == 0o600
    box.write("raw.sig", base64.b64decode(signature["signature"]))
    head = "enforcer signature 2\0{serial}\0{name}\0".format(**signature).encode()
    box.write("message", b"\xff" + head + hashlib.sha256(policy.read_bytes()).digest())
    assert box.bare(f"openssl pkeyutl -verify -inkey ~/{PRIVATE} -rawin -in message -sigfile raw.sig").status == 0
    assert "(alice)" in policy_command(box, "verify", policy).out
    assert touch(box, policy, *ENFORCE).of("sandbox_config")[0]["signers"] == {str(policy): key}
    assert "never overwritten" in policy_command(box, "keygen").err
    (box.home / PRIVATE).chmod(0o640)
    assert "chmod 600" in policy_command(box, "sign", policy).err


def test_every_file_that_a_policy_pulls_in_is_verified(user_box):
    box = user_box
    keygen(box)
    policy = signed(box, "p.toml", '[meta]\nextends = ["./base.toml"]\n[threat_feeds]\nlocal_lists = ["bad.txt"]\n')
    box.write("base.toml", POLICY)
    assert "base.toml is not signed" in touch(box, policy, *ENFORCE).err
    signed(box, "base.toml", POLICY)
    box.write("bad.txt", "bad.example\n")
    assert "bad.txt is not signed" in touch(box, policy, *ENFORCE).err
    assert policy_command(box, "verify", policy).status == 1
    signed(box, "bad.txt", "bad.example\n")
    assert touch(box, policy, *ENFORCE).status == 0
    assert len(json.loads(policy_command(box, "verify", "--json", policy).out)["signers"]) == 3
    box.write("base.toml", POLICY + "\n")
    assert "base.toml has changed since it was signed" in touch(box, policy, *ENFORCE).err
    warned = touch(box, policy, "--signing", "warn")
    assert warned.status == 0 and warned.err.count("NOT VERIFIED") == 1
    assert "NOT VERIFIED" not in touch(box, policy).err


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))


SPOILT = {
    "expired": (lambda entry, signature: change(entry, expires_at="2020-01-01T00:00:00Z"), "expired 2020-01-01"),
    "misspelt expiry": (lambda entry, signature: change(entry, expire_at="2020-01-01"), "unknown field 'expire_at'"),
    "revoked": (lambda entry, signature: entry.unlink(), "which is not in"),
    "open store": (lambda entry, signature: entry.parent.chmod(0o1777), "anyone can write"),
    "open entry": (lambda entry, signature: entry.chmod(0o666), "anyone can write"),
    "later format": (lambda entry, signature: change(signature, version=3), "format 2, not 3"),
    "cut short": (lambda entry, signature: signature.write_text("{"), "signature is damaged"),
    "a pipe": (lambda entry, signature: (signature.unlink(), os.mkfifo(signature)), "not a regular file"),
}


def test_what_cannot_be_trusted_is_refused(user_box):
    box = user_box
    entry = box.home / f".config/enforcer/keys/{keygen(box)}.json"
    policy, signature = signed(box, "p.toml", POLICY), box.workspace / "p.toml.sig"
    originals = {path: path.read_bytes() for path in (entry, signature)}
    for spoil, message in SPOILT.values():
        spoil(entry, signature)
        result = touch(box, policy, *ENFORCE)
        assert result.status == 125 and message in result.err
        entry.parent.chmod(0o755)
        for path, content in originals.items():
            path.unlink(missing_ok=True)
            box.write(path, b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert touch(box, policy, *ENFORCE).status == 0


def test_flags_cannot_weaken_the_system_file(user_box, mandate):
    box = user_box
    assert touch(box, None, "--allow", box.outside).status == 0
    trust_on_machine(box, mandate, keygen(box))
    policy = signed(box, "p.toml", POLICY)
    keygen(box, "--output", box.home / "mine")
    own = signed(box, "own.toml", POLICY, "--key", box.home / "mine/private.key")
    assert touch(box, own, *ENFORCE, "--trust-store", box.home / "mine").status == 0
    assert touch(box, policy, "--allow", box.outside).status == 0
    mandate('[signing]\nmode = "enforce"\n')
    for chosen, flags, message in (
        (None, ["--session", "last"], "it may only deny"),
        (None, [], "a signed policy is needed"),
        (own, [], "not in /etc/enforcer/keys"),
        (own, ["--trust-store", box.home / "mine"], "trusts only the keys in /etc/enforcer/keys"),
        (own, ["--signing", "warn"], 'the mandate sets signing.mode = "enforce"'),
        (policy, ["--unhide", "~/.ssh"], "filesystem.deny_globs"),
        (policy, ["--profile", "connected"], "profile connected is not signed"),
    ):
        result = touch(box, chosen, *flags)
        assert result.status == 125 and message in result.err
    assert (
        touch(box, policy, "--deny", "x", "--block-net", "--block-command", "cc", "--profile", "hardened").status == 0
    )
    assert touch(box, None, "--session", "last").status == 0
    box.write(policy, POLICY + "\n")
    assert "has changed since" in touch(box, None, "--session", "last").err


@pytest.mark.layers(*SIGNABLE_LAYERS)
def test_the_sandbox_cannot_touch_what_trust_rests_on(box, mandate):
    trust_on_machine(box, mandate, key := keygen(box))
    policy = signed(box, "p.toml", '[filesystem]\nallow_globs = ["~"]\n[network]\n')
    store = box.home / ".config/enforcer/keys"
    script = f"""
        cat ~/{PRIVATE}; echo x >> p.toml.sig; rm p.toml.sig; mkdir .staging; touch .staging/p.toml {store}/new.json
        rm {store}/{key}.json; touch ordinary
    """
    before = (box.workspace / "p.toml.sig").read_text()
    result = box.sh(script, flags=["--policy", policy, *ENFORCE])
    assert "PRIVATE KEY" not in result.out and (box.workspace / "p.toml.sig").read_text() == before
    assert not (box.workspace / ".staging").exists() and os.listdir(store) == [f"{key}.json"]
    assert (box.workspace / "ordinary").exists()
    assert "PRIVATE KEY" in box.bare(script).out and os.listdir(store) == ["new.json"]
    assert (box.workspace / ".staging/p.toml").exists()


def test_warn_says_that_a_session_is_not_verified(user_box):
    box = user_box
    keygen(box)
    assert "NOT VERIFIED" not in touch(box, signed(box, "p.toml", POLICY), "--signing", "warn").err
    joined = touch(box, None, "--session", "last", "--signing", "warn")
    assert joined.status == 0 and joined.err.count("NOT VERIFIED") == 1 and "session's stored policy" in joined.err


def test_a_keys_end_and_a_signers_name_are_recorded(user_box):
    assert "has passed" in policy_command(user_box, "keygen", "--expires", "2001-01-01").err
    key = keygen(user_box, "--expires", "2999-01-31")
    policy = signed(user_box, "p.toml", POLICY, "--signer", "release job")
    entry = json.loads((user_box.home / f".config/enforcer/keys/{key}.json").read_text())
    assert "2999-01-31" in str(entry.values())
    assert "release job" in json.loads((user_box.workspace / "p.toml.sig").read_text()).values()
    assert touch(user_box, policy, *ENFORCE).status == 0
