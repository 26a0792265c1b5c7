"""The rules outlive their launcher, hold against uid 0, and touch nobody else."""

import subprocess

from tests.harness.attempts import attempt
from tests.harness.box import wait_until
from tests.harness.processes import descendants, watch

OPEN = '[meta]\nextends = []\ndefault_action = "allow"\n[filesystem]\ndeny_globs = ["{}"]\n'


def test_killing_the_launcher_leaves_no_gap_and_no_process(lsm_box, cgroup_of):
    box = lsm_box
    box.write("secret", "leaked\n")
    script = "exec 3> got; echo ready; while :; do read line < secret && echo $line >&3; done 2>/dev/null"
    run = box.start_run("bash", "-c", script, policy=OPEN.format("secret"))
    assert run.stdout.readline() == b"ready\n"
    family = descendants(run.pid)
    ended, stale = watch(family), cgroup_of(max(family))
    wait_until(lambda: b'"deny"' in box.log.read_bytes())
    run.kill()
    assert ended()
    assert (box.workspace / "got").read_text() == ""
    assert stale.exists()
    box.run("true", policy=OPEN.format("secret"))
    assert not stale.exists()


def test_uid_0_can_neither_leave_its_cgroup_nor_unpin(lsm_box):
    box = lsm_box
    box.run("true", policy=OPEN.format("secret"))
    pin = box.finish(
        box.spawn(["find", "/sys/fs/bpf", "/run/enforcer", "-name", "file_open"], as_root=True)
    ).out.split()[0]
    commands = ["echo $$ > /sys/fs/cgroup/cgroup.procs", "mkdir /sys/fs/cgroup/mine", f"rm {pin}", f"mv {pin} {pin}x"]
    options = {"policy": OPEN.format("secret"), "flags": ["--user", "root"], "cwd": "/srv"}
    assert attempt(box, [*commands, '[ "$(id -u)" = 0 ]'], **options)[0] == ['[ "$(id -u)" = 0 ]']
    control = f"{commands[0]} && {commands[1]} && rmdir /sys/fs/cgroup/mine && test -w {pin}"
    assert box.finish(box.spawn(["sh", "-c", control], as_root=True)).status == 0


def test_twenty_runs_keep_their_own_policies(lsm_box):
    box, names = lsm_box, [f"f{number:02}" for number in range(20)]
    runs = []
    for name in names:
        box.write(name, f"{name}\n")
    for name in names:
        policy = box.write(box.home / f"{name}.toml", OPEN.format(name))
        script = 'echo ready; read go; for f in f??; do read line < "$f" && echo "$line"; done 2>/dev/null'
        runs.append(box.start("run", "--policy", policy, "--quiet", "--", "bash", "-c", script, stdin=subprocess.PIPE))
    assert [run.stdout.readline() for run in runs] == [b"ready\n"] * 20
    assert box.bare("cat f??").out.split() == names
    for name, run in zip(names, runs, strict=True):
        assert box.finish(run, b"\n").out.split() == [other for other in names if other != name]
