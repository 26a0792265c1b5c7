"""An older signed policy is refused once a newer one has run."""

import base64
import json
import shutil

import pytest

from tests.harness.box import wait_until
from tests.harness.governing import ON_ANY_LAYER, keygen, policy_command, signed, trust_on_machine
from tests.harness.live import Shell
from tests.harness.sessions import *  # noqa: F403

OLD = '[meta]\nextends = ["balanced"]\n'
NEW = OLD + '[[rule]]\nid = "no-fifo"\naction = "deny"\nexe_basename = "mkfifo"\n'
OLDER = "is older than a version that has run"


@pytest.fixture(autouse=True)
def without_roots_records(scratch):
    yield
    shutil.rmtree("/var/lib/enforcer-serials.1", ignore_errors=True)


def pair(path):
    return path.read_bytes(), path.with_name(f"{path.name}.sig").read_bytes()


def put(box, path, saved):
    box.write(f"{path}.sig", saved[1])
    return box.write(path, saved[0])


def attempt(box, policy, mode="enforce", **options):
    """Return whether the policy let mkfifo run, and what the enforcer said."""
    result = box.run("mkfifo", "fifo", flags=["--policy", policy, "--signing", mode], **options)
    made = (box.workspace / "fifo").exists()
    (box.workspace / "fifo").unlink(missing_ok=True)
    return made, result.err


@pytest.mark.layers("rootless", "root-cgroup")
@pytest.mark.always_on("root-cgroup")
def test_going_back_needs_a_new_signature(box, mandate):
    trust_on_machine(box, mandate, keygen(box))
    old = pair(policy := signed(box, "p.toml", OLD))
    new = pair(signed(box, policy, NEW))
    assert box.enforcer("check", "--policy", policy, "--signing", "enforce").status == 0
    assert attempt(box, put(box, policy, old))[0]  # the newer one is signed and checked, but has not run
    assert "no-fifo" in attempt(box, put(box, policy, new))[1]
    for place in (policy, box.outside / "renamed.toml"):
        made, said = attempt(box, put(box, place, old))
        assert not made and OLDER in said
    assert OLDER in box.enforcer("check", "--plan", "--policy", policy, "--signing", "enforce").err
    assert OLDER in policy_command(box, "verify", policy).err
    made, said = attempt(box, policy, "warn")
    assert made and "NOT VERIFIED" in said and not attempt(box, policy)[0]
    assert attempt(box, signed(box, policy, OLD))[0]


def test_what_counts_as_the_same_policy(user_box):
    box = user_box
    keygen(box)
    other = signed(box, box.outside / "p.toml", OLD)
    elsewhere = pair(signed(box, box.outside / "build/1/p.toml", OLD))
    first = pair(signed(box, "p.toml", NEW))
    attempt(box, policy := signed(box, "p.toml", NEW))
    assert attempt(box, other)[0]  # another project's, with the same file name
    assert "no-fifo" in attempt(box, put(box, policy, first))[1]  # the same bytes
    assert OLDER in attempt(box, put(box, policy, elsewhere))[1]  # another name, at the same path
    attempt(box, signed(box, "b.toml", NEW, "--name", "fleet", "--serial", "10"))
    lower = signed(box, "a.toml", OLD, "--name", "fleet", "--serial", "9")
    assert OLDER in attempt(box, lower)[1]
    document = json.loads(pair(lower)[1])
    for change in ({"serial": 11}, {"name": "other"}, {"version": 1}):
        forged = put(box, "c.toml", (OLD, json.dumps(document | change)))
        assert "has changed since it was signed" in attempt(box, forged)[1]


def test_a_signature_with_no_serial_runs_until_one_with_a_serial_has(user_box):
    box = user_box
    key, policy = keygen(box), box.write("p.toml", OLD)
    private = "~/.local/state/enforcer/signing/private.key"
    assert box.bare(f"openssl pkeyutl -sign -inkey {private} -rawin -in p.toml -out raw").status == 0
    value = base64.b64encode((box.workspace / "raw").read_bytes()).decode()
    first_format = OLD, json.dumps({"version": 1, "algorithm": "ed25519", "key_id": key, "signature": value})
    assert attempt(box, put(box, policy, first_format))[0]
    attempt(box, signed(box, policy, NEW))
    assert "it has no serial" in attempt(box, put(box, policy, first_format))[1]


def test_neither_the_sandbox_nor_a_variable_resets_the_memory_but_revoking_the_key_does(user_box):
    box = user_box
    key = keygen(box)
    old = pair(policy := signed(box, "p.toml", OLD))
    attempt(box, signed(box, policy, NEW, "--serial", str(2**53 - 1)))
    forget = "rm -r ~/.local/state/enforcer/serials.1"
    box.sh(forget, flags=["--write", box.home])
    assert OLDER in attempt(box, put(box, policy, old), env={"XDG_STATE_HOME": str(box.outside)})[1]
    box.bare(f"rm ~/.config/enforcer/keys/{key}.json ~/.local/state/enforcer/signing/private.key")
    keygen(box)
    assert attempt(box, signed(box, policy, OLD))[0] and box.bare(forget).status == 0


def test_what_root_remembers_binds_a_user_who_forgets(user_box, mandate):
    box = user_box
    trust_on_machine(box, mandate, keygen(box))
    mandate(f'{ON_ANY_LAYER}[signing]\nmode = "enforce"\n')
    old = pair(policy := signed(box, "p.toml", OLD))
    assert attempt(box, policy)[0]
    remember = [box.command, "policy", "verify", "--remember", signed(box, policy, NEW)]
    assert box.finish(box.spawn(remember, as_root=True, umask=0o077)).status == 0
    box.bare("rm -rf ~/.local/state/enforcer/serials.1 /var/lib/enforcer-serials.1")
    assert OLDER in attempt(box, put(box, box.outside / "copy.toml", old))[1]


def test_a_watching_run_takes_no_older_policy_and_remembers_a_newer(user):
    box = user.box
    keygen(box)
    old = pair(policy := signed(box, box.outside / "p.toml", OLD))
    running = pair(signed(box, policy, NEW))
    staged = put(box, box.outside / ".staging/p.toml", old)
    shell = Shell(user, flags=["--policy", policy, "--watch-policy"])

    def logged(kind):
        return wait_until(lambda: [event for event in shell.events() if event["event"] == kind])[0]

    assert OLDER in logged("policy_rejected")["error"] and shell("mkfifo a")[0] == 126
    signed(box, staged, OLD)
    assert logged("policy_promoted")["error"] == "" and shell("mkfifo a")[0] == 0
    assert OLDER in policy_command(box, "verify", put(box, "copy.toml", running)).err
