"""``--watch-policy``, and other changes to a run that is signed or under a mandate."""

import os

import pytest

from tests.harness.box import wait_until
from tests.harness.clients import curl
from tests.harness.governing import ON_ANY_LAYER, keygen, signed, trust_on_machine
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import SIGNABLE_LAYERS
from tests.harness.live import Shell
from tests.harness.sessions import *  # noqa: F403

CONNECTED = '[meta]\nextends = ["connected"]\n'
NO_FIFO = '[[rule]]\nid = "no-fifo"\naction = "deny"\nexe_basename = "mkfifo"\n'
TIGHTER = '[meta]\nextends = ["balanced"]\n' + NO_FIFO


def logged(shell, kind, count=1):
    return wait_until(lambda: [each for each in shell.events() if each["event"] == kind][count - 1 :])[0]


@pytest.mark.layers(*SIGNABLE_LAYERS)
def test_a_signed_policy_is_promoted_and_stays_out_of_reach(owner, internet, mandate):
    box = owner.box
    trust_on_machine(box, mandate, key := keygen(box))
    policy = signed(box, "p.toml", CONNECTED + NO_FIFO.replace("mkfifo", "id"))
    shell = Shell(owner, flags=["--policy", policy, "--watch-policy", "--signing", "enforce", "--block-command", "tty"])
    assert shell(f"mkfifo a && {curl(f'http://{GOOD.name}/')}")[0] == 0 and shell("mkdir .staging")[0] == 1
    signed(box, ".staging/p.toml", TIGHTER)
    staged_at = os.stat(box.workspace / ".staging/p.toml.sig").st_mtime
    assert logged(shell, "policy_promoted")["error"] == ""
    taken = logged(shell, "policy")
    assert taken["signers"] == {str(policy): key} and taken["ts"] - staged_at >= 2
    assert shell("mkfifo b")[0] == shell("tty")[0] == 126 and shell("id")[0] == 0
    assert shell(curl(f"http://{GOOD.name}/"))[0] != 0
    shell("echo x >> p.toml; echo x >> p.toml.sig; touch .staging/p.toml")
    assert policy.read_text() == TIGHTER and os.listdir(box.workspace / ".staging") == []
    assert owner("policy", "verify", policy).status == 0 and policy.stat().st_uid == box.workspace.stat().st_uid


def test_a_bad_one_changes_nothing_and_is_logged(user):
    box = user.box
    keygen(box)
    policy = box.write(box.outside / "p.toml", CONNECTED)
    staged = box.write(box.outside / ".staging/p.toml", TIGHTER)
    shell = Shell(user, flags=["--policy", policy, "--watch-policy"])
    assert "is not signed" in logged(shell, "policy_rejected")["error"]
    signed(box, staged, TIGHTER + "[netwrok]\n")
    assert "did you mean 'network'" in logged(shell, "policy_rejected", 2)["error"]
    assert shell("mkfifo a")[0] == 0 and policy.read_text() == CONNECTED
    signed(box, policy, TIGHTER)  # as another run's promotion leaves it
    staged.unlink()
    logged(shell, "policy")
    assert shell("mkfifo b")[0] == 126 and "the new policy is rejected" in shell.end().err
    assert "needs a policy file" in box.run("true", flags=["--watch-policy"]).err


def test_under_enforce_a_patch_may_only_deny(user, internet):
    keygen(user.box)
    policy = signed(user.box, "p.toml", CONNECTED + NO_FIFO)
    shell = Shell(user, flags=["--policy", policy, "--signing", "enforce"])
    for flags in (("--add-allow-command", "mkfifo"), ("--remove-rule", "no-fifo"), ("--add-net-allow", "10.0.0.1")):
        assert set(shell.patch(*flags).values()) == {"rejected"} and "signing is enforced" in shell.last["notes"][0]
    assert shell.patch("--add-block-command", "id", "--add-net-deny", OTHER.name) == {
        "exec": "applied",
        "network": "applied",
    }
    assert shell("mkfifo a")[0] == shell("id")[0] == 126
    assert user("run", "--session", shell.id, "--signing", "enforce", "--", "id").status == 126
    permissive = user.box.run("true", flags=["--policy", policy, "--signing", "enforce", "--audit-only"])
    assert permissive.status == 125 and "would set the signed policy aside" in permissive.err


def test_neither_a_patch_nor_an_approval_lifts_the_mandate(owner, internet, mandate):
    asks = '[[rule]]\nid = "ask-id"\naction = "ask"\nexe_basename = "id"\n'
    mandate(f'{CONNECTED}{NO_FIFO}{asks}[network]\ndenied_hosts = ["{OTHER.name}"]\n{ON_ANY_LAYER}')
    shell = Shell(owner, policy='[meta]\nextends = ["balanced"]\n[network]\ndefault_action = "ask"\n')
    assert shell(curl(f"http://{OTHER.name}/"))[0] != 0 and not shell.outcomes()
    allowing = ("--add-allow-command", "mkfifo", "--add-allow-command", "id")
    changes = shell.patch(*allowing, "--add-net-allow", OTHER.name, "--add-net-allow", GOOD.name)
    assert changes == {"exec": "applied", "network": "applied"}
    assert shell("mkfifo a")[0] == 126 and shell(curl(f"http://{GOOD.name}/"))[0] == 0
    assert shell(curl(f"http://{OTHER.name}/"))[0] != 0 and not internet.reached(OTHER)
    shell.send("id")
    shell.answer("deny")
    assert shell.result()[0] == 126


def test_a_patch_grants_no_file_beyond_it(user, mandate):
    box = user.box
    mandate(CONNECTED + '[filesystem]\nread_globs = ["~/outside/open"]\ndeny_globs = ["payroll"]\n')
    files = [
        box.write(path, f"{name}\n")
        for name, path in (("a", "../outside/open/a"), ("b", "../outside/b"), ("c", "payroll"))
    ]
    shell = Shell(user, flags=["--read", box.outside / "open", "--exact"])
    assert "rejected" not in shell.patch("--add-read", box.outside, "--add-deny", "!payroll").values()
    assert shell("cat " + " ".join(map(str, files)))[1] == "a\n"
