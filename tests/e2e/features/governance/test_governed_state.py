"""What a user can write, a cache or a session's files, does not loosen a mandate or enforced signing."""

import json
import marshal
import shutil

import pytest

from enforcer.core.sandbox.setup.cached import BATCHES_FINGERPRINT, batches
from enforcer.core.startup.bundle import Bundle
from enforcer.core.state.cache import _DIGEST_LENGTH, Cache, _seal, fingerprint
from tests.harness.clients import python
from tests.harness.governing import keygen, signed, trust_on_machine

BALANCED = '[meta]\nextends = ["balanced"]\n'
SIGNED_ONLY = '[signing]\nmode = "enforce"\n'
NO_SYNC = '[syscalls]\ndeny = ["fsync"]\n'
SYNC = python("import os; os.fsync(os.open('f', os.O_CREAT | os.O_WRONLY)); print('synced')")


def fleet_policy(box, mandate, text=BALANCED):
    trust_on_machine(box, mandate, keygen(box))
    mandate(SIGNED_ONLY)
    return ["--policy", signed(box, "p.toml", text)]


def edit_session(box, change):
    (path,) = (box.home / ".local/state/enforcer").rglob("policy.json")
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


@pytest.mark.parametrize("signing", [False, True])
def test_the_filters_do_not_come_from_the_users_cache(user_box, mandate, signing):
    box = user_box
    cache = box.home / ".cache/enforcer"
    assert box.sh(SYNC, policy=BALANCED).out == "synced\n"
    (loose,) = cache.glob("seccomp-*")
    assert box.sh(SYNC, policy=BALANCED + NO_SYNC).out == ""
    (strict,) = set(cache.glob("seccomp-*")) - {loose}
    body = loose.read_bytes()[_DIGEST_LENGTH:]
    strict.write_bytes(_seal(strict.name, body) + body)
    assert box.sh(SYNC, policy=BALANCED + NO_SYNC).out == "synced\n"
    (entry,) = cache.glob("netlink-*")
    body = marshal.dumps(())  # which no launch could use
    entry.write_bytes(_seal(entry.name, body) + body)
    if signing:
        result = box.sh(SYNC, flags=fleet_policy(box, mandate, BALANCED + NO_SYNC))
    else:
        mandate(NO_SYNC)
        result = box.sh(SYNC, policy=BALANCED)
    assert result.out == "" and "PermissionError" in result.err


def test_code_does_not_come_from_the_users_cache(user_box, mandate):
    box = user_box
    (file,) = box.home.glob(".cache/enforcer/bytecode-*")
    planted = Bundle(str(file), [])
    planted.add({"enforcer.cli.dispatch": ("planted.py", compile("raise SystemExit(42)", "planted.py", "exec"))}, {})
    file.write_bytes(planted.packed())
    assert box.run("true").status == 42
    mandate(BALANCED)
    assert box.run("true").status == 0


def test_a_sessions_variables_do_not_move_the_mandates_grants(user_box, mandate):
    box = user_box
    mandate(BALANCED)
    notes = box.write(box.outside / "notes", "outside-notes\n")
    assert box.run("true").status == 0
    edit_session(box, lambda stored: stored["variables"].update(SANDBOX_CACHE=str(box.outside)))
    result = box.sh(f"cat {notes}; echo ran", flags=["--session", "last"])
    assert result.out == "ran\n"


def test_a_sessions_copy_of_a_profile_does_not_pass_for_signed(user_box, mandate):
    box = user_box
    notes = box.write(box.outside / "notes", "outside-notes\n")
    assert box.run("true", flags=fleet_policy(box, mandate)).status == 0

    def widen(stored):
        stored["sources"][0]["data"]["filesystem"]["read_globs"].append(str(box.outside))

    edit_session(box, widen)
    assert box.sh(f"cat {notes}; echo ran", flags=["--session", "last"]).out == "ran\n"


def test_a_joined_run_under_signing_still_has_its_toolchain(user_box, mandate):
    box = user_box
    box.write(box.home / ".npmrc", "registry=https://npm.good.example/\n")
    flags = fleet_policy(box, mandate, '[meta]\nextends = ["balanced", "node"]\n')
    assert box.run("true", flags=flags).status == 0
    first = box.run("true", flags=[*flags, "--print-policy"]).out
    assert "npm.good.example" in first and box.run("true", flags=["--session", "last", "--print-policy"]).out == first


def test_no_workspace_or_missing_layer_widens_a_policy_that_the_machine_wants_signed(user_box, mandate):
    box = user_box
    flags = fleet_policy(box, mandate)
    assert box.run("true", flags=flags).status == 0
    for extra in (["--workspace", box.home], ["--workspace", "/"], ["--without", "landlock"]):
        result = box.run("touch", box.outside / "made", flags=[*flags, *extra])
        assert result.status == 126 and "mandate" in result.err and not (box.outside / "made").exists()


def test_the_fingerprint_is_that_of_todays_batches(tmp_path):
    assert fingerprint(tuple(batches(Cache(str(tmp_path))))) == BATCHES_FINGERPRINT


def test_a_warm_launch_under_a_mandate_does_not_encode_its_batches_again(user_box, mandate):
    mandate(BALANCED)
    shutil.rmtree(user_box.home / ".cache/enforcer", ignore_errors=True)
    cold, warm = (user_box.run("true", env={"PYTHONPROFILEIMPORTTIME": "1"}) for _ in range(2))
    assert cold.status == warm.status == 0 and "pyroute2" in cold.err and "pyroute2" not in warm.err


def test_a_sessions_ranks_do_not_pass_a_variable_that_the_mandate_drops(user_box, mandate):
    box = user_box
    box.env["COMPANY_NAME"] = "acme"
    assert box.sh("echo $COMPANY_NAME", flags=["--env", "COMPANY_NAME"]).out == "acme\n"
    edit_session(box, lambda stored: stored["sources"][-1].update(rank=1 << 40))
    mandate('[env]\ndrop = ["COMPANY_*"]\n')
    assert box.sh("echo $COMPANY_NAME", flags=["--session", "last"]).out == "\n"
