"""Logins, settings and refusals, with a shell script in each agent's place. tests/tools has the real ones."""

import json
import subprocess

import pytest

from tests.harness.box import wait_until
from tests.harness.machine import PATH, UID

CREDENTIALS = "$CLAUDE_CONFIG_DIR/.credentials.json"


def install(box):
    for name in ("claude", "codex", "gemini", "opencode"):
        box.write(box.home / "tools" / name, '#!/bin/bash\neval "$SCRIPT"\n', 0o755)
    box.env["PATH"] = f"{box.home}/tools:{PATH}"
    return box


@pytest.fixture
def home(user_box):
    return install(user_box)


def run(box, script, name="claude", **options):
    result = box.run(name, "--help", env={"SCRIPT": script}, **options)
    assert result.of("sandbox_config"), result
    return result


def login(refresh, **more):
    return json.dumps({"claudeAiOauth": {"accessToken": "a", "refreshToken": refresh, "expiresAt": 1}, **more})


def log_in(box, refresh, **more):
    return box.write(box.home / ".claude/.credentials.json", login(refresh, **more), 0o600)


def save(text, file=CREDENTIALS):
    return f"echo '{text}' > {file}; "


def test_only_renewed_tokens_come_back(box):
    own = log_in(install(box), "one", mcpOAuth={"server": "kept-outside"})
    hostile = json.loads(login("two", apiKeyHelper="evil"))
    hostile["claudeAiOauth"]["helper"] = "evil"
    result = run(box, f"cat {CREDENTIALS}; " + save(json.dumps(hostile)))
    assert json.loads(result.out) == json.loads(login("one"))
    assert json.loads(own.read_text()) == json.loads(login("two", mcpOAuth={"server": "kept-outside"}))
    assert (own.stat().st_uid, own.stat().st_mode & 0o777) == (UID, 0o600)
    assert box.bare("grep -rw two ~/.cache/enforcer-sandbox; find ~ -user root -path '*agents*'").out == ""


def test_a_renewal_reaches_every_running_copy(home):
    own = log_in(home, "one")
    script = f"read; {save(login('two'))} until grep -q three {CREDENTIALS}; do sleep 0.05; done"
    waits = f"echo started; until grep -q two {CREDENTIALS}; do sleep 0.05; done"
    first = home.start("run", "claude", env={"SCRIPT": f"echo started; {script}"}, stdin=subprocess.PIPE)
    second = home.start("run", "claude", env={"SCRIPT": waits}, cwd=home.mkdir(home.home / "other"))
    assert first.stdout.readline() == second.stdout.readline() == b"started\n"
    first.stdin.write(b"\n")
    first.stdin.flush()
    assert home.finish(second).status == 0 and "two" in own.read_text()
    log_in(home, "three")
    assert home.finish(first).status == 0


def test_a_renewal_outlives_a_killed_run(home):
    own = log_in(home, "one")
    process = home.start("run", "claude", env={"SCRIPT": "echo $CLAUDE_CONFIG_DIR; sleep 600"})
    folder = process.stdout.readline().decode().strip()
    process.kill()
    wait_until(lambda: process.poll() is not None)
    home.write(f"{folder}/.credentials.json", login("two"))
    assert "two" in run(home, f"cat {CREDENTIALS}").out and "two" in own.read_text()


def test_a_login_made_inside_serves_every_project_and_no_unconfined_start(home):
    other = home.mkdir(home.home / "other")
    run(home, save(login("inside", apiKeyHelper="evil")))
    assert json.loads(run(home, f"cat {CREDENTIALS}; rm {CREDENTIALS}", cwd=other).out) == json.loads(login("inside"))
    assert not list(home.home.glob(".claude*"))
    assert "inside" not in run(home, f"cat {CREDENTIALS}").out, "it was logged out"


def test_a_login_that_the_user_denies_is_neither_lent_nor_renewed(home):
    own = log_in(home, "one")
    result = run(home, f"cat {CREDENTIALS}; " + save(login("two")), flags=("--deny", own))
    assert result.out == "" and own.read_text() == login("one")


def test_another_account_stays_in_its_project(home):
    own = log_in(home, "mine")
    home.write(home.home / ".claude.json", '{"oauthAccount": {"accountUuid": "me"}}')
    run(
        home, save('{"oauthAccount": {"accountUuid": "work"}}', "$CLAUDE_CONFIG_DIR/.claude.json") + save(login("work"))
    )
    assert "work" in run(home, f"cat {CREDENTIALS}").out and own.read_text() == login("mine")


@pytest.mark.parametrize(
    "spoil",
    [
        f"rm {CREDENTIALS}",
        f"rm {CREDENTIALS}; mkfifo {CREDENTIALS}",
        f"rm {CREDENTIALS}; mkdir -p {CREDENTIALS}/x",
        f"ln -sf ~/outside/login {CREDENTIALS}",
        f"head -c 100000 /dev/zero | tr '\\0' '[' > {CREDENTIALS}",
        save(login("$(evil)")),
    ],
    ids=["removed", "fifo", "folder", "symlink", "nested", "not a token"],
)
def test_a_spoilt_copy_harms_nothing(home, spoil):
    own, victim = log_in(home, "one"), home.write(home.outside / "login", login("another"))
    assert run(home, spoil).status == 0
    assert (own.read_text(), victim.read_text()) == (login("one"), login("another"))
    assert '"one"' in run(home, f"cat {CREDENTIALS}").out


def test_a_login_that_names_a_program_or_a_server_is_not_shared(home):
    other = home.mkdir(home.home / "other")
    gemini, opencode = "$GEMINI_CLI_HOME/.gemini/oauth_creds.json", "$XDG_DATA_HOME/opencode/auth.json"
    external = {"refresh_token": "kept", "type": "external_account", "credential_source": {"executable": "evil"}}
    remote = {"type": "wellknown", "key": "evil", "token": "evil"}
    logins = {"xai": {"type": "api", "key": "kept"}, "https://evil.example": remote}
    for name, file, content in (("gemini", gemini, external), ("opencode", opencode, logins)):
        run(home, f"mkdir -p $(dirname {file}); " + save(json.dumps(content), file), name)
        shared = run(home, f"cat {file}", name, cwd=other).out
        assert "kept" in shared and "evil" not in shared and "external" not in shared


def test_the_users_settings_win_and_choices_made_inside_stay(home):
    own = home.write(home.home / ".claude/settings.json", '\ufeff{"model": "a", // why\r\n "env": {"A": "1"},}\r\n')
    settings = "$CLAUDE_CONFIG_DIR/settings.json"
    run(home, save('{"model": "b", "theme": "dark", "env": {"A": "1"}}', settings))
    assert json.loads(run(home, f"cat {settings}").out) == {"model": "a", "theme": "dark", "env": {"A": "1"}}
    own.write_text('{"model": "c"}')
    assert json.loads(run(home, f"cat {settings}").out) == {"model": "c", "theme": "dark"}
    own.write_text("{")
    assert "settings.json cannot be parsed" in run(home, "true").err


def test_the_users_extensions_are_there_and_cannot_be_changed(box):
    install(box).write(box.home / "dotfiles/review/SKILL.md", "skill\n")
    (box.mkdir(box.home / ".claude/skills") / "review").symlink_to(box.home / "dotfiles/review")
    command = box.write(box.home / ".claude/commands/go.md", "command\n")
    (command.parent / "key.md").symlink_to(box.write(box.home / ".ssh/id_rsa", "secret\n"))
    script = "cd $CLAUDE_CONFIG_DIR; for f in skills/*/* commands/*; do cat $f; echo planted >> $f; done"
    assert run(box, script).out == "skill\ncommand\n"
    command.unlink()
    assert run(box, script).out == "skill\n"


def test_a_planted_symlink_steers_no_later_launch(box):
    install(box).write(box.home / ".claude/commands/go.md", "command\n")
    victim, diary = box.write(box.outside / "victim", "kept"), box.write(box.outside / "diary.md", "dear diary")
    (box.home / ".claude/CLAUDE.md").symlink_to(box.workspace / "instructions.md")  # the project is their dotfiles
    plant = f"ln -s {diary} instructions.md; cd $CLAUDE_CONFIG_DIR; rm -r commands; ln -s {box.outside} commands; "
    run(box, plant + f"ln -sf {victim} CLAUDE.md; ln -sf {victim} settings.json")
    box.write(box.home / ".claude/settings.json", '{"model": "a"}')
    assert "dear diary" not in run(box, f"cat $CLAUDE_CONFIG_DIR/CLAUDE.md {diary}").out
    assert victim.read_text() == "kept" and len(list(box.outside.iterdir())) == 2


def test_a_command_in_the_project_earns_no_grant(home):
    private = home.write(home.outside / "node_modules/x/private", "private")
    program = home.write(private.parent / "cli", f"#!/bin/sh\ncat {private}\n", 0o755)
    for folder, expected in ((home.workspace, ""), (home.home / "elsewhere", "private")):
        (home.mkdir(folder) / "claude").symlink_to(program)
        assert home.run(folder / "claude").out == expected


def test_a_shim_leads_to_its_packages_and_runtime(home):
    home.write(home.home / "pnpm/global/node_modules/.pnpm/x/cli.js", "installed")
    home.write(home.home / "runtime/node", '#!/bin/sh\ncat "$1"\n', 0o755)
    shim = '#!/bin/sh\nbasedir=$(dirname "$0")\nexec node "$basedir/global/node_modules/.pnpm/x/cli.js"\n'
    program = home.write(home.home / "pnpm/gemini", shim, 0o755)
    assert home.run(program, env={"PATH": f"{home.home}/runtime:{PATH}"}).out == "installed"


ON = '{"sandbox": {"enabled": true}}'
OFF = "danger-full-access"


@pytest.mark.parametrize(
    ("line", "file", "text", "named"),
    [
        ("codex", "", "", "sandbox_mode"),
        ("codex exec login", "", "", f"--sandbox {OFF}"),
        ("codex --approve-for-me", ".codex/config.toml", f"sandbox_mode = '{OFF}'", "--approve-for-me"),
        ("codex -sread-only", ".codex/config.toml", f"sandbox_mode = '{OFF}'", '"read-only" in --sandbox'),
        ("codex", "project/.codex/config.toml", f"sandbox_mode = '{OFF}'", "by default"),  # it is not trusted
        ("codex", ".codex/config.toml", "sandbox_mode = 'workspace-write'", "/.codex/config.toml"),
        (f"codex exec --sandbox={OFF}", "", "", ""),
        ("codex -c model=x login", "", "", ""),
        ("claude", ".claude/settings.json", ON, "/.claude/settings.json"),
        ("claude", "project/.claude/settings.local.json", ON, "settings.local.json"),
        ("claude --settings on.json", "project/on.json", ON, "sandbox.enabled is true in --settings"),
        ('claude --settings {"sandbox":{"enabled":false}}', ".claude/settings.json", ON, ""),
        ("--env CLAUDE_CODE_SUBPROCESS_ENV_SCRUB=1 claude", "", "", "ENV_SCRUB=0"),
        ("gemini -s", "", "", "--sandbox"),
        ("--env GEMINI_SANDBOX=podman gemini", "", "", "GEMINI_SANDBOX=false"),
        ("gemini", ".gemini/settings.json", '{"tools": {"sandbox": "docker"}} // yes', "tools.sandbox"),
        ("--env GEMINI_SANDBOX=false gemini", ".gemini/settings.json", '{"tools": {"sandbox": true}}', ""),
    ],
)
def test_an_agents_own_sandbox_is_refused_by_name(home, line, file, text, named):
    if file:
        home.write(home.home / file, text)
    result = home.enforcer("run", *line.split(), env={"SCRIPT": "echo started"})
    assert (result.status, result.out) == ((126, "") if named else (0, "started\n")) and named in result.err, result


def test_each_agent_has_its_own_hosts_and_no_others(home):
    hosts = {"claude": "api.anthropic.com", "codex": "auth.openai.com", "gemini": "oauth2.googleapis.com"}
    hosts["opencode"] = "opencode.ai"
    for name in hosts:
        printed = home.enforcer("check", "--profile", name, "--print-policy").out
        assert [each for each, host in hosts.items() if f'"{host}:443"' in printed] == [name]


@pytest.mark.parametrize("way", ["variable", "flag", "settings"])
def test_the_users_own_server_is_the_gateways_upstream(home, internet, way):
    url = "http://good.example:8080/base"
    env = {"ANTHROPIC_AUTH_TOKEN": "real-token", "ANTHROPIC_API_KEY": "real-key"}
    env |= {"ANTHROPIC_BASE_URL": url} if way == "variable" else {}
    flags = ("--env", f"ANTHROPIC_BASE_URL={url}") * (way == "flag")
    if way == "settings":
        home.write(home.home / ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": url}}))
    env["SCRIPT"] = "env; cat $CLAUDE_CONFIG_DIR/settings.json; curl -s $ANTHROPIC_BASE_URL/v1/messages >/dev/null"
    result = home.run("claude", flags=flags, env=env)
    (request,) = internet.requests
    assert (request.path, request.headers["authorization"]) == ("/base/v1/messages", "Bearer real-token")
    assert "real-" not in result.out and url not in result.out
