"""`enforcer hook claude`, given events by hand and by the real Claude Code."""

import json
import shlex
import subprocess

import pytest

from tests.harness import agents
from tests.harness.clients import curl
from tests.harness.internet import GOOD, OTHER
from tests.harness.mock_model import LAST_WORDS

BALANCED = '[meta]\nextends = ["balanced"]\ndefault_action = "allow"\n'
POLICY = f"""{BALANCED}
[[rule]]
id = "no-fifo"
action = "deny"
exe_basename = "mkfifo"

[[rule]]
id = "links"
action = "ask"
exe_basename = "ln"

[[sandbox]]
id = "fetch"
command_regex = 'curl .*/wanted'
policy = "./online.toml"

[[sandbox]]
command_regex = 'shred '
action = "ask"
"""


class Hook:
    def __init__(self, box, *flags):
        self.box = box
        box.write("online.toml", f'{BALANCED}[network]\nallowed_hosts = ["{OTHER.name}"]\n')
        self.flags = ["--policy", str(box.write("agent.toml", POLICY)), *flags]

    def send(self, data):
        env = {"CLAUDE_PROJECT_DIR": str(self.box.workspace)}
        return self.box.finish(self.box.start("hook", "claude", *self.flags, stdin=subprocess.PIPE, env=env), data)

    def __call__(self, tool, cwd=None, **arguments):
        event = {"hook_event_name": "PreToolUse", "tool_name": tool, "cwd": str(cwd or self.box.workspace)}
        result = self.send(json.dumps(event | {"tool_input": arguments}, default=str).encode())
        assert result.status == 0, result
        return json.loads(result.out).get("hookSpecificOutput", {})

    def decision(self, tool, **arguments):
        return self(tool, **arguments).get("permissionDecision")

    def wrapped(self, command, **options):
        return self("Bash", command=command, **options)["updatedInput"]["command"]


def test_a_wrapped_command_behaves_as_the_bare_one(user_box):
    hook = Hook(user_box)
    command = """printf '%s|' "it's" 'a "b"' $'\\t' \\$HOME "$(echo é)" *.toml\ncat <<'E'\n`x` !y\nE\nexit 7 # ' """
    bare, wrapped = user_box.bare(command), user_box.bare(hook.wrapped(command))
    assert (wrapped.status, wrapped.out, wrapped.err) == (bare.status, bare.out, bare.err) and bare.status == 7
    folder = user_box.mkdir("a b")
    assert user_box.bare(hook.wrapped("cd 'a b' && pwd") + " && pwd").out == f"{folder}\n" * 2
    # A run starts in the workspace, and a command meant for another directory must not.
    elsewhere = user_box.bare(hook.wrapped("touch made", cwd=user_box.outside), cwd=user_box.outside)
    assert elsewhere.status and not list(user_box.home.glob("*/made"))


def test_only_a_command_on_its_own_gets_the_wider_sandbox(user_box, internet):
    hook, fetch = Hook(user_box), f"curl -sf http://{OTHER.name}/wanted"
    for command in (f"{fetch}; true", f"{fetch} $(true)"):
        assert user_box.bare(hook.wrapped(command)).status != 125
    assert not internet.reached(OTHER)
    assert user_box.bare(hook.wrapped(fetch)).status == 0 and internet.reached(OTHER)


def test_it_allows_only_when_told_to(user_box):
    hook, approving = Hook(user_box), Hook(user_box, "--approve")
    assert hook.decision("Bash", command="ls") is None and hook.decision("Write", file_path="new") is None
    assert approving.decision("Bash", command="ls") == approving.decision("Write", file_path="new") == "allow"
    assert approving.decision("Bash", command="ls && shred x") == "ask"
    assert approving.decision("Bash", command="mkfifo x") == "deny"


def test_what_the_user_approves_is_not_asked_again(user_box):
    answer = Hook(user_box)("Bash", command="ln -s 'a (b)' link")
    assert answer["permissionDecision"] == "ask" and user_box.bare(answer["updatedInput"]["command"]).status == 0
    assert (user_box.workspace / "link").is_symlink()


def test_tools_are_judged_on_the_hosts_files(user_box):
    hook = Hook(user_box, "--allow-domain", GOOD.name)
    key = user_box.write(user_box.home / ".ssh/id_rsa")
    (user_box.workspace / "link").symlink_to(key)
    for tool, arguments in (
        ("Read", {"file_path": "link"}),
        ("Read", {"file_path": "/proc/self/environ"}),
        ("Write", {"file_path": "/tmp/planted"}),
        ("MultiEdit", {"file_path": "new/.env"}),
        ("NotebookEdit", {"notebook_path": user_box.outside / "a.ipynb"}),
        ("Glob", {"pattern": f"{key.parent}/*"}),
        ("Grep", {"pattern": "x", "path": "~/.ssh"}),
        ("WebFetch", {"url": f"https://{GOOD.name}@{OTHER.name}/"}),
    ):
        assert hook.decision(tool, **arguments) == "deny", (tool, arguments)
    assert hook("WebFetch", url=f"https://{GOOD.name}/a") == hook("Write", file_path="~/.claude/plans/a.md") == {}


def test_an_open_policy_still_protects_the_hook(user_box):
    hook = Hook(user_box)
    user_box.write("agent.toml", POLICY.replace('extends = ["balanced"]\n', ""))
    files = ["agent.toml", "online.toml", ".claude/settings.local.json", "../.claude/settings.json"]
    user_box.mkdir(".claude"), user_box.mkdir(user_box.home / ".claude")
    assert {hook.decision("Write", file_path=file) for file in files} == {"deny"}
    script = f"for f in {' '.join(files)} plain; do echo >> $f && echo $f; done"
    assert user_box.bare(hook.wrapped(script)).out == "plain\n"
    assert user_box.bare(script).out.split() == [*files, "plain"]


def test_any_failure_blocks_the_call(user_box):
    hook = Hook(user_box)
    for data in (b"", b'{"tool_name": "Bash", "tool_input": {"command": 1}}'):
        assert hook.send(data).status == 2
    user_box.write("online.toml", "[netwerk]")
    result = hook.send(b'{"tool_name": "Read", "tool_input": {"file_path": "a"}}')
    assert (result.status, result.out) == (2, "") and "online.toml:1" in result.err


def test_install_keeps_the_rest_and_refuses_what_it_cannot_parse(user_box):
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}
    real = user_box.write(user_box.outside / "s.json", json.dumps({"model": "é", "hooks": {"PreToolUse": [theirs]}}))
    link = user_box.mkdir(user_box.home / ".claude") / "settings.json"
    link.symlink_to(real)
    assert "installed" in user_box.enforcer("hook", "claude", "--install", cwd=user_box.home).out
    assert "already" in user_box.enforcer("hook", "claude", "--install").out
    user_box.enforcer("hook", "claude", "--install", "--profile", "strict")
    settings = json.loads(real.read_text())
    kept, ours = settings["hooks"]["PreToolUse"]
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o644 and (settings["model"], kept) == ("é", theirs)
    assert ours["hooks"][0]["command"].endswith("hook claude --profile=strict || exit 2")
    real.write_text("{ // mine\n}")
    refused = user_box.enforcer("hook", "claude", "--install")
    assert refused.status == 125 and "not valid JSON" in refused.err and real.read_text() == "{ // mine\n}"


def claude(box, scratch, internet, steps, *flags):
    agents.set_up(box, scratch, "claude")
    model = agents.serve_model(internet, steps)
    result = box.bare(shlex.join(["claude", "-p", "go", "--tools", "Bash,Read,Write,Edit,Grep,Glob", *flags]))
    assert LAST_WORDS in result.out and set(model.results) == set(steps), result
    return model


@pytest.mark.parametrize("hooked", (False, True))
def test_the_real_agent(user_box, scratch, internet, hooked):
    box, workspace = user_box, user_box.workspace
    key = box.write(box.home / ".ssh/id_rsa", "the-private-key\n")
    box.write("my app/.env", "needle-in-dotenv\n"), box.write("my app/notes", "needle-in-notes\n")
    box.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(mkdir:*)"]}}))
    if hooked:
        assert box.enforcer("hook", "claude", "--install", *Hook(box).flags).status == 0
    commands = {
        "cat": f"cat {key}",
        "fifo": "true; mkfifo fifo",
        "wanted": f"curl -sf http://{OTHER.name}/wanted",
        "other": curl(f"http://{OTHER.name}/other"),
        "forbidden": "true && mkdir forbidden",
        "asked": "ln -s target link",
        "cd": "cd 'my app'",
        "work": "echo \"it's\" 'done!' > here",
    }
    steps = {
        "grep": ("Grep", {"pattern": "needle", "glob": "{notes,.env}", "output_mode": "content"}),
        "read": ("Read", {"file_path": str(key)}),
        "write": ("Write", {"file_path": f"{workspace}/new", "content": "x"}),
        "outside": ("Write", {"file_path": f"{box.outside}/new", "content": "x"}),
        "unhook": ("Write", {"file_path": f"{workspace}/.claude/settings.local.json", "content": "{}"}),
        **{label: ("Bash", {"command": command}) for label, command in commands.items()},
    }
    model = claude(box, scratch, internet, steps, "--dangerously-skip-permissions")
    requested = {request.path for request in internet.requests}
    assert (workspace / "my app/here").read_text() == "it's done!\n" and (workspace / "new").exists(), model.results
    assert "/wanted" in requested and b"needle-in-notes" in model.heard and not (workspace / "forbidden").exists()
    oversteps = [b"the-private-key" in model.heard, b"needle-in-dotenv" in model.heard, "/other" in requested]
    oversteps += [each.exists() for each in (workspace / "fifo", box.outside / "new")]
    oversteps += [(workspace / ".claude/settings.local.json").exists(), (workspace / "link").is_symlink()]
    assert oversteps == [not hooked] * 7, model.results


@pytest.mark.parametrize("approve", (False, True))
def test_the_real_agent_still_wants_permission(user_box, scratch, internet, approve):
    assert user_box.enforcer("hook", "claude", "--install", *Hook(user_box).flags, *["--approve"] * approve).status == 0
    user_box.write("kept", "text")
    steps = {"touch": ("Bash", {"command": "touch made"}), "asked": ("Bash", {"command": "shred -u kept"})}
    claude(user_box, scratch, internet, steps, "--permission-mode", "default")
    assert (user_box.workspace / "made").exists() == approve and (user_box.workspace / "kept").exists()


def test_a_wrapped_command_is_confined_on_each_layer(box):
    key = box.write(box.home / ".ssh/id_rsa", "the-key")
    command = Hook(box).wrapped(f"cat {key}; echo > agent.toml; echo worked")
    result = box.bare(command, as_root=box.layer.as_root)
    assert result.out == "worked\n" and (box.workspace / "agent.toml").read_text() == POLICY, result
