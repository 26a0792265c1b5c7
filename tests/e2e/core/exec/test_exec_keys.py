"""Each match key of an exec rule, the order of rules, and what is logged."""

import hashlib
import json
import shlex
from pathlib import Path

import pytest

from tests.harness.attempts import attempt, prepare, python
from tests.harness.layers import NETWORK_LAYERS
from tests.harness.machine import UID
from tests.harness.rules import allow, deny, denying_rules, exec_policy

pytestmark = pytest.mark.layers(*NETWORK_LAYERS)

TRUE_DIGEST = hashlib.sha256(Path("/usr/bin/true").read_bytes()).hexdigest()
TRUE = "/usr/bin/true"

# A rule's conditions, commands that meet them, and commands that don't.
KEYS = {
    "exe": ({"exe": [TRUE, "./tools/t"]}, [TRUE, "tools/t"], ["uname"]),
    "exe_basename": ({"exe_basename": ["uname", "id"]}, ["uname", "id"], [TRUE]),
    "exe_glob": ({"exe_glob": ["/usr/**/un*", "tools/*"]}, ["uname", "tools/t"], ["id"]),
    "exe_sha256": ({"exe_sha256": TRUE_DIGEST}, [TRUE, "tools/t"], ["uname"]),
    "argv_regex": ({"argv_regex": "^uname -[rs]$"}, ["uname -r", "/usr/bin/uname -s"], ["uname -a", "uname"]),
    "argv_regex-path": ({"argv_regex": "^/usr/bin/id -u"}, ["id -u"], ["id -g"]),
    "argv_contains": ({"argv_contains": "push --force"}, [f"{TRUE} push --force x"], [f"{TRUE} push x --force"]),
    "argv_host_in": (
        {"argv_host_in": "*.example.org"},
        [f"{TRUE} https://a.example.org/x", f"{TRUE} --url=http://u@A.example.org.:81"],
        [TRUE, f"{TRUE} https://example.org", f"{TRUE} https://a.example.org@other.example/"],
    ),
    "cwd_glob": ({"cwd_glob": "tools/**"}, ["cd tools && uname"], ["uname"]),
    "uid": ({"uid": UID, "exe_basename": "id"}, ["id"], ["uname"]),
    "uid-other": ({"uid": UID + 1}, [], ["id"]),
    "not": ({"exe_basename": "uname", "argv_contains_not": ["-r", "-s"]}, ["uname -a"], ["uname -r", "uname -s", "id"]),
}


@pytest.mark.parametrize("action", [allow, deny], ids=["allow", "deny"])
@pytest.mark.parametrize(("conditions", "meeting", "others"), KEYS.values(), ids=KEYS)
def test_a_key_decides(box, action, conditions, meeting, others):
    prepare(box, f"mkdir tools; cp {TRUE} tools/t\n" + "\n".join(f"({each})" for each in meeting + others))
    policy = exec_policy(action("rule", **conditions), default="deny" if action is allow else "allow")
    succeeded, result = attempt(box, meeting + others, policy=policy)
    assert succeeded == (meeting if action is allow else others)
    logged = [event["rule_id"] for event in result.of("execve")]
    assert logged == ["<launch>", *["rule"] * len(meeting), *["<default>"] * len(others)]


def test_doubt_about_hosts_goes_to_denial(box):
    listed, mixed = f"{TRUE} https://ok.example/", f"{TRUE} https://ok.example/ http://other.example/"
    commands = [listed, mixed, TRUE]
    assert attempt(box, commands, policy=exec_policy(allow("a", argv_host_in="ok.example"), default="deny"))[0] == [
        listed
    ]
    assert attempt(box, commands, policy=exec_policy(deny("d", argv_host_in_not="ok.example")))[0] == [listed, TRUE]


def test_parents_and_ancestors(box):
    def under_python(command):
        return python(f"import subprocess; subprocess.run({shlex.split(command)}, check=True)")

    policy = exec_policy(
        deny("parent", exe_basename="id", parent_exe="python3"),
        deny("ancestor", exe_basename="uname", ancestor_exe="/usr/bin/python3"),
        deny("parent-argv", exe_basename="date", parent_argv="^timeout 77 "),
        deny("outside", exe_basename="nproc", ancestor_exe="python3"),  # the enforcer is one, and does not count
    )
    far = "timeout 60 timeout 60"
    allowed = ["id", "uname", "nproc", "timeout 60 date", under_python(f"{far} id"), f"timeout 77 {far} date"]
    refused = [under_python("id"), under_python(f"{far} uname"), "timeout 77 date"]
    prepare(box, "\n".join(refused))
    succeeded, result = attempt(box, allowed + refused, policy=policy)
    assert (succeeded, denying_rules(result)) == (allowed, ["parent", "ancestor", "parent-argv"])


def test_the_first_match_wins_and_flags_come_first(box):
    policy = exec_policy(
        allow("status", argv_regex="^git (status|init)( |$)"), deny("rest", exe_basename=["git", "id"])
    )
    flags = ["--allow-command", "id", "--block-command", "uname"]
    commands = ["git init -q", "git status", "id", "date", "git gc", "uname"]
    assert attempt(box, commands, policy=policy, flags=flags)[0] == commands[:4]


def test_a_denied_exec_fails_with_eacces_and_is_logged(box):
    policy = exec_policy(deny("no-touch", exe_basename="touch", reason="hands off"))
    prepare(box, "touch control")
    result = box.sh(python("import os; os.execv('/bin/touch', ['other', 'marker'])"), policy=policy)
    assert "PermissionError: [Errno 13]" in result.err
    assert not (box.workspace / "marker").exists()
    (event,) = result.denied("execve")
    expected = {"rule_id": "no-touch", "reason": "hands off", "exe": "/bin/touch", "resolved": "/usr/bin/touch"}
    assert event.items() >= (expected | {"argv": ["other", "marker"], "cwd": str(box.workspace)}).items()
    assert 0 < event["ppid"] != event["pid"] > 0


def test_only_a_rule_refuses_the_command_itself(box):
    result = box.run("touch", "allowed", policy=exec_policy(default="deny"))
    assert [(event["action"], event["rule_id"]) for event in result.of("execve")] == [("allow", "<launch>")]
    result = box.run("touch", "refused", policy=exec_policy(deny("no-touch", exe_basename="touch")))
    assert (result.status, denying_rules(result)) == (126, ["no-touch"])
    assert [path.name for path in box.workspace.iterdir()] == ["allowed"]


@pytest.mark.parametrize("default", ["allow", "deny"])
def test_a_missing_path_candidate_gets_enoent_and_no_line(box, default):
    prepare(box, "mkdir empty; touch plain; ln -s gone empty/uname")
    script = "env PATH=/missing:$PWD/empty:$PWD/plain:/usr/bin uname; env /missing/uname"
    result = box.sh(script, policy=exec_policy(allow("listed", exe_basename=["env", "uname"]), default=default))
    assert (result.out, result.status) == ("Linux\n", 127)
    assert [Path(event["exe"]).name for event in result.of("execve")] == ["bash", "env", "uname", "env"]


def test_why_agrees_with_what_happens(box):
    prepare(box, "cp /usr/bin/uname copy; ln -s /usr/bin/id link; cp /usr/bin/id ~/outside")
    box.write("script", "#!/bin/sh\n", 0o755)
    policy = exec_policy(
        deny("denied", exe_basename=["uname", "dash"]),
        allow("version", argv_regex="^git --version$"),
        allow("listed", exe_basename=["id", "script", "copy"]),
        default="deny",
    )
    commands = ["uname", "./copy", "./link", "./script", "git --version", "git init", "busybox id", "busybox uname"]
    answers = [box.enforcer("why", "--json", "exec", "--", *command.split(), policy=policy) for command in commands]
    succeeded, result = attempt(box, commands, policy=policy)
    assert [command for command, answer in zip(commands, answers, strict=True) if answer.status == 0] == succeeded
    assert [json.loads(answer.out)["rule_id"] for answer in answers] == [e["rule_id"] for e in result.of("execve")[1:]]
    assert box.enforcer("why", "exec", "--", "../outside/id", policy=policy).status == 1
    assert box.sh("../outside/id", policy=policy).status == 126
