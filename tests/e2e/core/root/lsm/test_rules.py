"""File rules in the kernel: exact, at every moment, and logged."""

import json
import signal
import subprocess

from tests.harness.attempts import grants, prepare, python, refuses
from tests.harness.box import wait_until

POLICY = """
[meta]
default_action = "allow"
[filesystem]
read_globs = ["~/outside/src/**/*.py"]
allow_globs = ["${WORKSPACE}"]
deny_globs = ["**/.env", "secrets/key"]
protect_globs = ["kept/**"]
noexec_globs = ["data/**"]
"""


def test_each_operation_is_refused_and_logged(lsm_box):
    box = lsm_box
    prepare(box, "mkdir -p kept/folder data; touch .env kept/file file; cp /bin/true data/tool")
    commands = {
        "open": "cat .env",
        "create": ": > kept/new",
        "unlink": "rm kept/file",
        "rename": "mv kept/file moved",
        "link": "ln .env alias",
        "symlink": "ln -s x kept/link",
        "mkdir": "mkdir kept/made",
        "rmdir": "rmdir kept/folder",
        "truncate": python("import os; os.truncate('kept/file', 1)"),
        "chmod": "chmod 600 kept/file",
        "chown": "chgrp tester kept/file",
        "utime": "touch -c kept/file",
    }
    result = refuses(box, *commands.values(), "data/tool", policy=POLICY)
    denials = result.denied("file")
    assert set(commands) <= {event["op"] for event in denials}
    first = next(event for event in denials if event["path"].endswith("/.env"))
    assert (first["exe"], first["rule_id"]) == ("/usr/bin/cat", "deny_globs:**/.env")
    assert "noexec_globs:data/**" in {event["rule_id"] for event in denials}
    assert "--unprotect" in result.err and "--unhide" not in result.err  # no remedy names a credential
    assert result.of("sandbox_config")[0]["layers"] == ["bpf_lsm", "userns", "seccomp_notify"]


def test_a_glob_is_not_widened(lsm_box):
    prepare(lsm_box, "mkdir -p ~/outside/src/deep; touch ~/outside/src/deep/{a.py,a.txt}")
    assert "widened" not in grants(lsm_box, "cat ~/outside/src/deep/a.py", policy=POLICY).err
    refuses(lsm_box, "cat ~/outside/src/deep/a.txt", policy=POLICY)
    assert lsm_box.enforcer("why", "read", "~/outside/src/deep/a.txt", policy=POLICY).status == 1


def test_a_pattern_holds_for_files_made_or_replaced_after_the_start(lsm_box):
    box = lsm_box
    box.write(".env", "old")
    script = "echo ready; read; cat .env later/.env later/plain"
    run = box.start_run("bash", "-c", script, policy=POLICY, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    prepare(box, "echo secret > new; mv new .env; mkdir later; echo secret > later/.env; echo plain > later/plain")
    assert box.finish(run, b"\n").out == "plain\n"


def test_no_other_name_changes_a_verdict(lsm_box):
    prepare(lsm_box, "mkdir secrets; touch secrets/key")
    by_proc = python("import os; open(f'/proc/self/fd/{os.open(\"secrets/key\", os.O_PATH)}')")
    rename = python("import os; os.rename('secrets', 'open')")
    commands = (
        by_proc,
        rename,
        "ln secrets/key alias",
        "cat /proc/self/cwd/secrets/key",
        "cat /proc/self/root$PWD/secrets/key",
    )
    refuses(lsm_box, *commands, policy=POLICY)


def test_without_exec_rules_the_kernel_does_the_logging(lsm_box):
    result = lsm_box.sh("uname -s; true", policy=POLICY)
    launch, uname = result.of("execve")
    assert (launch["rule_id"], uname["argv"], uname["resolved"]) == ("<launch>", ["uname", "-s"], "/usr/bin/uname")
    assert (uname["ppid"], uname["cwd"]) == (launch["pid"], str(lsm_box.workspace))


def test_denials_that_do_not_fit_the_ring_are_counted(lsm_box):
    box = lsm_box
    directory = "/".join(["x" * 250] * 12)
    box.write(f"{directory}/.env")
    script = f"echo ready; read; for i in {{1..1500}}; do : < {directory}/.env; done 2>/dev/null; : > done"
    run = box.start_run("bash", "-c", script, policy=POLICY, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    run.send_signal(signal.SIGSTOP)
    run.stdin.write(b"\n")
    run.stdin.flush()
    wait_until((box.workspace / "done").exists)
    run.send_signal(signal.SIGCONT)
    box.finish(run)
    end = box.events()[-1]
    assert end["dropped"] > 0
    assert end["dropped"] + end["verdicts"]["deny"] >= 1500


def test_the_plan_names_the_layer(lsm_box):
    rules = (
        '[[rule]]\nid = "a"\naction = "deny"\nargv_regex = "x"\n[[rule]]\nid = "b"\naction = "deny"\ncwd_glob = "/x"'
    )
    report = json.loads(lsm_box.enforcer("check", "--plan", "--json", policy=POLICY + rules).out)
    found = {entry["rule"]: (entry["layer"], entry["strength"], entry["silent"]) for entry in report["rules"]}
    assert found["deny_globs:**/.env"] == found["rule:a"] == ("bpf_lsm", "kernel", False)
    assert found["rule:b"][1] == "advisory"
