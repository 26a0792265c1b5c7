"""An agent's settings, installation and own sandbox."""

import json
import tomllib

import pytest

from tests.harness.machine import PATH
from tests.harness.stand_ins import install, run, save


@pytest.fixture
def home(user_box):
    return install(user_box)


def test_the_users_settings_win_and_choices_made_inside_stay(home):
    own = home.write(home.home / ".claude/settings.json", '\ufeff{"model": "a", // why\r\n "env": {"A": "1"},}\r\n')
    settings = "$CLAUDE_CONFIG_DIR/settings.json"
    run(home, save('{"model": "b", "theme": "dark", "env": {"A": "1"}}', settings))
    assert json.loads(run(home, f"cat {settings}").out) == {"model": "a", "theme": "dark", "env": {"A": "1"}}
    own.write_text('{"model": "c"}')
    assert json.loads(run(home, f"cat {settings}").out) == {"model": "c", "theme": "dark"}
    own.write_text("{")
    assert "settings.json cannot be parsed" in run(home, "true").err


@pytest.mark.layers("rootless", "root-cgroup", "no-userns")
def test_the_users_extensions_are_there_and_cannot_be_changed(box):
    install(box).write(box.home / "dotfiles/review/SKILL.md", "skill\n")
    (box.mkdir(box.home / ".claude/skills") / "review").symlink_to(box.home / "dotfiles/review")
    command = box.write(box.home / ".claude/commands/go.md", "command\n")
    (command.parent / "key.md").symlink_to(box.write(box.home / ".ssh/id_rsa", "secret\n"))
    script = "cd $CLAUDE_CONFIG_DIR; for f in skills/*/* commands/*; do cat $f; echo planted >> $f; done"
    assert run(box, script).out == "skill\ncommand\n"
    command.unlink()
    assert run(box, script).out == "skill\n"


@pytest.mark.layers("rootless", "no-userns")
def test_the_users_own_files_are_protected_in_their_dotfiles(box):
    install(box)
    originals = {"settings.json": box.write("claude.json", "{}"), "hooks": box.write("scripts/start", "{}").parent}
    for name, target in originals.items():
        (box.mkdir(box.home / ".claude") / name).symlink_to(target)
    result = run(box, "for f in claude.json scripts/start scripts/new other; do echo planted > $f; done")
    assert box.bare("grep -rl planted .").out == "./other\n" and "--unprotect" in result.err.partition("denied")[0]
    box.sh("echo planted | tee claude.json scripts/start")  # with no agent's profile
    assert box.bare("grep -rl planted .").out == "./other\n"
    run(box, "echo planted > claude.json", flags=("--unprotect", "claude.json"))
    assert originals["settings.json"].read_text() == "planted\n"


@pytest.mark.parametrize(
    ("line", "file", "text"),
    [
        ("codex", ".codex/config.toml", 'profile = "a\\u0000"'),
        (
            "codex --help",
            ".codex/config.toml",
            "a = 1979-05-27\nb = [{c = 07:32:00}, [nan]]\nprojects = 1\nanalytics = 2",
        ),
        ("gemini", ".gemini/settings.json", '{"context": {"fileName": "a\\u0000"}}'),
        ("gemini", ".gemini/settings.json", '{"context": {"fileName": ["\\ud800"]}}'),
        ("gemini", ".gemini/settings.json", json.dumps({"context": {"fileName": "x" * 300}})),
        ("gemini", ".gemini/settings.json", '{"context": {"fileName": "settings.json"}}'),
    ],
    ids=["nul", "dates", "nul name", "surrogate", "long name", "settings"],
)
def test_odd_settings_stop_nothing(home, line, file, text):
    home.write(home.home / file, text)
    result = home.run(*line.split(), env={"SCRIPT": "true"})
    assert result.status == (126 if line == "codex" else 0) and "Traceback" not in result.err, result


def test_codexs_settings_arrive_as_they_were_written(home):
    text = 'a = 1979-05-27\nb = [{"c d" = 07:32:00}, [inf], {}]\ne = "\\u007f \\U0001F600 ${X}"\n'
    home.write(home.home / ".codex/config.toml", text)
    assert tomllib.loads(run(home, "cat $CODEX_HOME/config.toml", "codex").out).items() >= tomllib.loads(text).items()


def test_a_wrappers_arguments_count(home):
    for words, told in ((["codex"], True), (["codex", "-s", OFF], False)):
        result = home.run("env", *words, flags=("--profile", "codex"), env={"SCRIPT": "true"})
        assert ("own sandbox cannot start" in result.err) == told


@pytest.mark.layers("rootless", "root-cgroup")
def test_a_planted_symlink_steers_no_later_launch(box):
    install(box).write(box.home / ".claude/commands/go.md", "command\n")
    victim, diary = box.write(box.outside / "victim", "kept"), box.write(box.outside / "diary.md", "dear diary")
    (box.home / ".claude/CLAUDE.md").symlink_to(box.workspace / "instructions.md")  # the project is their dotfiles
    plant = f"ln -s {diary} instructions.md; cd $CLAUDE_CONFIG_DIR; rm -r commands; ln -s {box.outside} commands; "
    run(
        box,
        plant + f"ln -sf {victim} CLAUDE.md; ln -sf {victim} settings.json",
        flags=("--unprotect", "instructions.md"),
    )
    assert (box.workspace / "instructions.md").is_symlink()
    box.write(box.home / ".claude/settings.json", '{"model": "a"}')
    assert "dear diary" not in run(box, f"cat $CLAUDE_CONFIG_DIR/CLAUDE.md {diary}").out
    assert victim.read_text() == "kept" and len(list(box.outside.iterdir())) == 2


def test_a_command_in_the_project_earns_no_grant(home):
    private = home.write(home.outside / "node_modules/x/private", "private")
    program = home.write(private.parent / "cli", f"#!/bin/sh\ncat {private}\n", 0o755)
    for directory, expected in ((home.workspace, ""), (home.home / "elsewhere", "private")):
        (home.mkdir(directory) / "claude").symlink_to(program)
        assert home.run(directory / "claude").out == expected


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
        ("gemini", ".gemini/settings.json", '{"security": {"toolSandboxing": true}}', "security.toolSandboxing"),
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
