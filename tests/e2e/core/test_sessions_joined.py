"""`run --session`: a further command under the policy as it was, which is stored without its secrets."""

import json

import pytest

from tests.harness.sessions import *  # noqa: F403

POLICY = """
[meta]
extends = ["balanced"]
[filesystem]
deny_globs = ["${PRIVATE}/**"]
[[rule]]
id = "no-uname"
action = "deny"
exe_basename = "uname"
"""
WITH_SECRETS = """
[meta]
extends = ["balanced"]
[network]
upstream_proxy = "me:swordfish@proxy.test:3128"
[env.set]
PLAIN = "kept"
DEPLOY_TOKEN = "in-the-file"
DERIVED = "${ODD_NAME}"
"""
# As the first release wrote it. Every later one must run it.
FORMAT_1 = """{"v":1,"uid":4242,"variables":{"WORKSPACE":"%s","NAME":"uname"},"sources":[{"name":"old.toml",
"path":"/gone/old.toml","rank":1,"flags":false,"withheld":[],"blanked":false,"data":{"meta":{"default_action":"allow"},
"rule":[{"id":"old","action":"deny","exe_basename":"${NAME}"}]}}]}"""


def test_a_command_joins_a_live_session_whose_policy_file_has_gone(owner):
    box = owner.box
    box.write("private/notes", "hidden\n")
    first, session = owner.background("read; id", policy=POLICY, env={"PRIVATE": "private"}, stdin=-1)
    (box.home / "policy.toml").unlink()
    script = "pwd; cat private/notes; uname; exit 7"
    flags = [flag for flag in box.layer.flags if flag not in ("--file-mode", "auto")]
    joined = owner(
        "run", *flags, "--session", session[:6], "--", "sh", "-c", script, cwd=box.outside, env={"PRIVATE": "x"}
    )
    assert (joined.status, joined.out) == (7, f"{box.workspace}\n"), joined
    assert box.bare(script).out.endswith("hidden\nLinux\n")
    box.finish(first, b"\n")
    events = owner.events(session)
    assert [event["status"] for event in events if event["event"] == "exit"] == [7, 0]
    assert len({event["policy_hash"] for event in events if event["event"] == "sandbox_config"}) == 1
    assert "no-uname" in [event.get("rule_id") for event in events]
    assert [path.name for path in owner.directory.iterdir()] == [session]


def test_no_secret_is_stored_and_the_callers_own_does_not_stand_in(user):
    flags, env = ["--env", "MASKED=on-the-command-line"], {"ODD_NAME": "from-a-variable"}
    user.box.run("true", "--password", "hunter2hunter2", policy=WITH_SECRETS, flags=flags, env=env)
    stored = "".join(path.read_text() for path in user.directory.glob("*/*"))
    for secret in ("swordfish", "in-the-file", "on-the-command-line", "from-a-variable", "hunter2"):
        assert secret not in stored
    show = ["--", "sh", "-c", "echo $PLAIN/$DERIVED/$MASKED/$DEPLOY_TOKEN"]
    env = {"ODD_NAME": "anew", "MASKED": "the real one"}
    result = user("run", "--session", "last", *show, env=env)
    assert (result.out, "DEPLOY_TOKEN, MASKED" in result.err) == ("kept/anew//\n", True), result
    assert user("run", "--session", "last", "--env", "MASKED=again", *show, env=env).out == "kept/anew/again/\n"
    user.box.write(user.box.home / "policy.toml", WITH_SECRETS.replace("proxy.test", "other.test"))
    result = user("run", "--session", "last", *show, env=env)
    assert (result.status, "stores no credential" in result.err) == (125, True)


@pytest.mark.parametrize("flags", [["--allow", "/"], ["--profile", "connected"], ["--workspace", "/"]])
def test_its_policy_cannot_be_changed_by_a_flag(user, flags):
    assert user("run", "--session", "last", *flags, "--", "true").status == 2


def test_the_first_format_opens_and_a_later_or_damaged_one_is_refused(user):
    log = user.invent("old", [{"event": "exit", "status": 0}])
    user.box.write(log.with_name("run-1.jsonl"), '{"v":1,"started":5,"command":"make"}\n{"v":1,"ended":6,"status":2}\n')
    stored = user.box.write(log.with_name("policy.json"), FORMAT_1 % user.box.workspace)
    assert user("run", "--session", "old", "--", "uname").status == 126
    assert [run["status"] for run in user.json("ps", "-a")[0]["runs"]] == [2, 126]
    assert json.loads(user("why", "--json", "--session", "old", "exec", "--", "uname").out)["rule_id"] == "old"
    for text, words in (('{"v":2}', "upgrade"), ('{"v":1,"ui', "damaged"), ("[]", "damaged")):
        stored.write_text(text)
        result = user("run", "--session", "old", "--", "true")
        assert (result.status, words in result.err) == (125, True)


def test_a_workspace_that_has_become_a_link_is_refused(user):
    user.box.sh("true", cwd=(inner := user.box.mkdir("inner")))
    inner.rmdir()
    inner.symlink_to(user.box.outside)
    assert user("run", "--session", "last", "--", "touch", "ran").status == 125
    assert not (user.box.outside / "ran").exists()


def test_published_ports_stay_with_the_run_that_has_them(user):
    user.background("sleep 600", flags=["--publish", "18080"])
    result = user("run", "--session", "last", "--", "true")
    assert (result.status, "no port is published" in result.err) == (0, True), result
