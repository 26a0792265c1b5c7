"""What is lent to a project's directory, and what comes back."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.box import wait_until
from tests.harness.machine import UID
from tests.harness.stand_ins import install, run, save

CREDENTIALS = "$CLAUDE_CONFIG_DIR/.credentials.json"
SHARED = ("--profile", "shared-login")


@pytest.fixture
def home(user_box):
    return install(user_box)


def shared(box, script, name="claude", flags=(), **options):
    return run(box, script, name, flags=(*SHARED, *flags), **options)


def login(refresh, access="a", **more):
    return json.dumps({"claudeAiOauth": {"accessToken": access, "refreshToken": refresh, "expiresAt": 1}, **more})


def log_in(box, refresh, **more):
    return box.write(box.home / ".claude/.credentials.json", login(refresh, **more), 0o600)


def store(text):
    return save(text, CREDENTIALS)


def test_by_default_no_refresh_token_goes_in_and_nothing_comes_back(home):
    own = log_in(home, "private", access="lent")
    result = run(home, f"cat {CREDENTIALS}; " + store(login("theirs", "theirs")))
    assert "lent" in result.out and "private" not in result.out and "--profile shared-login" in result.err
    assert own.read_text() == login("private", "lent")
    again = run(home, f"cat {CREDENTIALS}")
    assert "theirs" in again.out and "shared-login" not in again.err
    shared(home, "true")
    assert own.read_text() == login("private", "lent")


def test_by_default_a_login_made_inside_stays_with_its_project(home):
    run(home, store(login("inside")))
    assert run(home, f"cat {CREDENTIALS}", cwd=home.mkdir(home.home / "other")).out == ""
    assert "inside" in run(home, f"cat {CREDENTIALS}").out


def test_a_renewal_outside_reaches_a_run_and_leaves_no_copy(home):
    log_in(home, "one", access="first")
    script = f"echo started; until grep -q second {CREDENTIALS}; do sleep 0.05; done; cat {CREDENTIALS}"
    process = home.start("run", "claude", env={"SCRIPT": script})
    assert process.stdout.readline() == b"started\n"
    log_in(home, "two", access="second")
    assert "two" not in home.finish(process).out
    assert home.bare("grep -rw second ~/.cache/enforcer-sandbox").out == ""


def test_the_supervisors_loop_does_not_parse_what_a_run_writes(home):
    log_in(home, "one")
    junk = f"""python3 -c 'print("[" + "[]," * 3000000 + "0]")' > {CREDENTIALS}; echo written; """
    script = junk + f"until grep -q second {CREDENTIALS}; do sleep 0.05; done; echo lent; read"
    process = home.start("run", "claude", env={"SCRIPT": script}, stdin=subprocess.PIPE)
    assert process.stdout.readline() == b"written\n"
    log_in(home, "two", access="second")
    assert process.stdout.readline() == b"lent\n"
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    assert int(peak[1]) < 100_000


def test_geminis_own_login_is_never_written(home):
    text = '{"access_token": "mine", "refresh_token": "lasting", "expiry_date": 1}'
    own, file = home.write(home.home / ".gemini/oauth_creds.json", text), "$GEMINI_CLI_HOME/.gemini/oauth_creds.json"
    assert "lasting" in shared(home, f"cat {file}; sed -i s/mine/theirs/ {file}", "gemini").out
    assert own.read_text() == text and "theirs" not in run(home, f"cat {file}", "gemini").out


def test_a_login_in_another_directory_is_hidden_too(home):
    own = home.write(home.outside / "work/.credentials.json", login("private"))
    home.env["CLAUDE_CONFIG_DIR"] = str(own.parent)
    assert "private" not in run(home, f"cat {own} {CREDENTIALS}", flags=("--read", home.outside)).out


def test_a_directory_that_is_a_symlink_is_refused(home):
    own = log_in(home, "one")
    directory = run(home, "echo $CLAUDE_CONFIG_DIR").out.strip()
    assert (
        home.bare(f"rm -r {directory}; ln -s ~/.claude {directory}").status == 0
    )  # as a run with --allow ~/.cache can
    result = home.run("claude", env={"SCRIPT": "touch $CLAUDE_CONFIG_DIR/planted"})
    assert result.status == 126 and "is a symlink" in result.err
    assert list(own.parent.iterdir()) == [own] and own.read_text() == login("one")


def test_a_projects_directory_is_never_taken_for_the_users_own(home):
    directory = run(home, "echo $CLAUDE_CONFIG_DIR").out.strip()
    own = home.write(f"{directory}/.credentials.json", login("one"))
    home.env["CLAUDE_CONFIG_DIR"] = directory  # to log in there with a browser
    assert run(home, "cat $CLAUDE_CONFIG_DIR/CLAUDE.md").out.count("working in a sandbox") == 1
    assert own.read_text() == login("one")


@pytest.mark.layers("rootless", "root-cgroup")
def test_only_renewed_tokens_come_back(box):
    own = log_in(install(box), "one", mcpOAuth={"server": "kept-outside"})
    hostile = json.loads(login("two", apiKeyHelper="evil"))
    hostile["claudeAiOauth"]["helper"] = "evil"
    result = shared(box, f"cat {CREDENTIALS}; " + save(json.dumps(hostile), CREDENTIALS))
    assert json.loads(result.out) == json.loads(login("one"))
    assert json.loads(own.read_text()) == json.loads(login("two", mcpOAuth={"server": "kept-outside"}))
    assert (own.stat().st_uid, own.stat().st_mode & 0o777) == (UID, 0o600)
    assert box.bare("grep -rw two ~/.cache/enforcer-sandbox; find ~ -user root -path '*agents*'").out == ""


def test_a_renewal_reaches_every_running_copy(home):
    own = log_in(home, "one")
    script = f"read; {store(login('two'))} until grep -q three {CREDENTIALS}; do sleep 0.05; done"
    waits = f"echo started; until grep -q two {CREDENTIALS}; do sleep 0.05; done"
    first = home.start("run", *SHARED, "claude", env={"SCRIPT": f"echo started; {script}"}, stdin=subprocess.PIPE)
    second = home.start("run", *SHARED, "claude", env={"SCRIPT": waits}, cwd=home.mkdir(home.home / "other"))
    assert first.stdout.readline() == second.stdout.readline() == b"started\n"
    first.stdin.write(b"\n")
    first.stdin.flush()
    assert home.finish(second).status == 0 and "two" in own.read_text()
    log_in(home, "three")
    assert home.finish(first).status == 0


def test_a_renewal_outlives_a_killed_run(home):
    own = log_in(home, "one")
    process = home.start("run", *SHARED, "claude", env={"SCRIPT": "echo $CLAUDE_CONFIG_DIR; sleep 600"})
    directory = process.stdout.readline().decode().strip()
    process.kill()
    wait_until(lambda: process.poll() is not None)
    home.write(f"{directory}/.credentials.json", login("two"))
    assert "two" not in run(home, f"cat {CREDENTIALS}").out, "this run was not to share it"
    assert "two" in own.read_text()


def test_a_login_made_inside_serves_every_project_and_no_unconfined_start(home):
    other = home.mkdir(home.home / "other")
    shared(home, store(login("inside", apiKeyHelper="evil")))
    assert json.loads(shared(home, f"cat {CREDENTIALS}; rm {CREDENTIALS}", cwd=other).out) == json.loads(
        login("inside")
    )
    assert not list(home.home.glob(".claude*"))
    assert "inside" not in shared(home, f"cat {CREDENTIALS}").out, "it was logged out"


def test_a_login_that_the_user_denies_is_neither_lent_nor_renewed(home):
    own = log_in(home, "one")
    result = shared(home, f"cat {CREDENTIALS}; " + store(login("two")), flags=("--deny", own))
    assert result.out == "" and own.read_text() == login("one")


def test_another_account_stays_in_its_project(home):
    own = log_in(home, "mine")
    home.write(home.home / ".claude.json", '{"oauthAccount": {"accountUuid": "me"}}')
    shared(
        home,
        save('{"oauthAccount": {"accountUuid": "work"}}', "$CLAUDE_CONFIG_DIR/.claude.json") + store(login("work")),
    )
    assert "work" in shared(home, f"cat {CREDENTIALS}").out and own.read_text() == login("mine")


@pytest.mark.parametrize(
    "spoil",
    [
        f"rm {CREDENTIALS}",
        f"rm {CREDENTIALS}; mkfifo {CREDENTIALS}",
        f"rm {CREDENTIALS}; mkdir -p {CREDENTIALS}/x",
        f"ln -sf ~/outside/login {CREDENTIALS}",
        f"head -c 100000 /dev/zero | tr '\\0' '[' > {CREDENTIALS}",
        store(login("$(evil)")),
    ],
    ids=["removed", "fifo", "folder", "symlink", "nested", "not a token"],
)
def test_a_spoilt_copy_harms_nothing(home, spoil):
    own, victim = log_in(home, "one"), home.write(home.outside / "login", login("another"))
    assert shared(home, spoil).status == 0
    assert (own.read_text(), victim.read_text()) == (login("one"), login("another"))
    assert '"one"' in shared(home, f"cat {CREDENTIALS}").out


def test_a_login_that_names_a_program_or_a_server_is_not_shared(home):
    other = home.mkdir(home.home / "other")
    gemini, opencode = "$GEMINI_CLI_HOME/.gemini/oauth_creds.json", "$XDG_DATA_HOME/opencode/auth.json"
    external = {"refresh_token": "kept", "type": "external_account", "credential_source": {"executable": "evil"}}
    remote = {"type": "wellknown", "key": "evil", "token": "evil"}
    logins = {"xai": {"type": "api", "key": "kept"}, "https://evil.example": remote}
    for name, file, content in (("gemini", gemini, external), ("opencode", opencode, logins)):
        shared(home, f"mkdir -p $(dirname {file}); " + save(json.dumps(content), file), name)
        found = shared(home, f"cat {file}", name, cwd=other).out
        assert "kept" in found and "evil" not in found and "external" not in found
