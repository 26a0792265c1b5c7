"""The kernel's check on what the gate evaluated, and its own log of execs."""

import os
import signal
import threading

import pytest

from enforcer.core.ebpf import layout
from enforcer.core.ebpf.events import Exec
from enforcer.core.ebpf.fingerprint import script_argv
from enforcer.core.linux import process
from tests.core.ebpf.rig import Child

KILLED = 128 + signal.SIGKILL
SHELL = "/usr/bin/dash"


def expect(run, thread, path, argv, interpreter=None):
    with open(path) as file, open(interpreter or path) as image:
        run.expect_exec(thread, file.fileno(), argv, image.fileno() if interpreter else None)


def starting(run, path, argv, flags=0):
    return Child(run, lambda: os.execve(path, argv, {"SECRET": "value"}), flags)


@pytest.mark.parametrize("flags", [0, process.CLONE_NEWPID])
@pytest.mark.parametrize(
    ("evaluated", "last", "status"),
    [
        (SHELL, ["é"], 7),
        (SHELL, ["e"], KILLED),
        (SHELL, ["é", ""], KILLED),
        ("/usr/bin/true", ["é"], KILLED),
        ("", [], KILLED),
    ],
)
def test_only_the_evaluated_exec_runs(run, work, flags, evaluated, last, status):
    argv = ["sh", "-c", f": > {work}/ran; exit 7", "x" * 1000]
    run.verify_execs()
    child = starting(run, SHELL, [*argv, "é"], flags)
    if evaluated:
        expect(run, child.pid, evaluated, argv + last)
    assert child.finish() == status
    assert (work / "ran").exists() == (status != KILLED)
    killed = [(child.pid, [*argv, "é"], True)] * (status == KILLED)
    assert [(each.pid, each.argv, each.killed) for each in run.events()] == killed


def test_a_record_serves_once(run):
    argv = ["sh", "-c", 'exec /usr/bin/dash -c "exit 7"']
    assert starting(run, SHELL, argv).finish() == 7
    run.verify_execs()
    child = starting(run, SHELL, argv)
    expect(run, child.pid, SHELL, argv)
    assert child.finish() == KILLED
    assert [each.argv[-1] for each in run.events()] == ["exit 7"]


def test_a_second_thread_can_exec(run):
    def start_thread():
        threading.Thread(target=lambda: go.wait() and os.execv(SHELL, argv)).start()

    go, argv = threading.Event(), ["sh", "-c", "exit 7"]
    run.verify_execs()
    child = Child(run, lambda: go.set() or signal.pause(), prepare=start_thread)
    (thread,) = set(map(int, os.listdir(f"/proc/{child.pid}/task"))) - {child.pid}
    expect(run, thread, SHELL, argv)
    assert child.finish() == 7


@pytest.mark.parametrize(("change", "status"), [("", 7), ("line", KILLED), ("file", KILLED), ("interpreter", KILLED)])
def test_scripts(run, work, change, status):
    def write(path, text):
        path.write_text(text)
        path.chmod(0o755)

    script, inner, shell = work / "script", work / "inner", work / "shell"
    shell.symlink_to("/usr/bin/true" if change == "interpreter" else SHELL)
    write(inner, f"#!{shell} {'-u' if change == 'line' else '-e'}\nexit 7\n")
    write(script, f"#!{inner}\n")
    run.verify_execs()
    child = starting(run, script, ["name", "argument"])
    argv = script_argv(str(script), ["name", "argument"], [[str(inner)], [str(shell), "-e"]])
    expect(run, child.pid, script, argv, SHELL)
    if change == "file":
        write(work / "twin", script.read_text())
        os.rename(work / "twin", script)
    assert child.finish() == status


def test_the_kernel_logs_execs(run, work):
    argv = ["true", "", os.fsdecode(b"\xff"), "x" * 20_000]
    (work / "link").symlink_to("/usr/bin/true")
    run.audit_execs()
    child = Child(run, lambda: os.execve("./link", argv, {"SECRET": "value"}), prepare=lambda: os.chdir(work))
    assert child.finish() == starting(None, "/usr/bin/true", argv).finish() == 0
    assert run.events() == [Exec(child.pid, os.getpid(), "./link", "/usr/bin/true", str(work), argv, True, False)]


def test_a_huge_argv_is_verified_whole_and_logged_in_part(run):
    argv = ["true", *["x" * 100_000] * 2]
    run.verify_execs()
    child = starting(run, "/usr/bin/true", [*argv, "a"])
    expect(run, child.pid, "/usr/bin/true", [*argv, "b"])
    assert child.finish() == KILLED
    (event,) = run.events()
    assert not event.complete
    assert len(" ".join(event.argv)) == layout.MAX_REPORTED_ARGV
