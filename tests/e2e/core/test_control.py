"""The control socket serves the run's owner, outside any sandbox, and nobody else. Every socket is a test's run's."""

import os
from pathlib import Path

from tests.harness.box import wait_until
from tests.harness.machine import UID

OPEN = '[meta]\ndefault_action = "allow"\n'
# Sends one request, and prints the last thing that it hears.
CLIENT = """
import contextlib, json, os, resource, socket, sys
with contextlib.suppress(ValueError):
    resource.setrlimit(10, (-1, -1))  # RLIMIT_LOCKS, the mark of a sandbox
line = socket.socket(socket.AF_UNIX)
try:
    os.chdir(os.path.dirname(sys.argv[1]))
    line.connect(os.path.basename(sys.argv[1]))
except OSError:
    sys.exit(print("unreachable"))
heard = line.makefile()
greeting = json.loads(heard.readline())
try:
    line.send(json.dumps(greeting | {"request": sys.argv[2]}).encode() + b"\\n")
    print(greeting.get("error") or heard.readline())
except OSError:
    print(greeting["error"])
"""
REFUSED = "only the run's owner, outside any sandbox"


def control_of(box, state=None):
    """The socket of the run that logs to ``box.log``, once its command has started."""
    session = wait_until(lambda: box.log.exists() and box.log.read_text().count("\n") > 1 and box.events())[0]
    state = Path("/var/lib") if box.layer.as_root else state or box.home / ".local/state"
    return state / "enforcer/sessions" / session["session"] / "run-1.control"


def ask(box, path, request, **options):
    options.setdefault("as_root", box.layer.as_root)
    return box.finish(box.spawn(["python3", "-c", CLIENT, path, request], **options)).out


def test_no_sandbox_can_stop_a_run_and_its_owner_can(box):
    # Neither run hides the other's state directory, so that only the server's own check stands in the way.
    state = box.mkdir(box.outside / "state")
    script = 'read path; python3 -c "$0" $path stop; exec sleep 600'
    uid_0 = ["--user", "root"] * box.layer.as_root
    own = ["--allow-socket", "/var/lib/enforcer" if uid_0 else state, *uid_0]
    options = {"policy": OPEN, "flags": own, "env": {"XDG_STATE_HOME": str(state)}, "stdin": -1}
    victim = box.start_run("sh", "-c", script, CLIENT, **options)
    path = control_of(box, state)
    victim.stdin.write(f"{path}\n".encode())
    victim.stdin.flush()
    answer = victim.stdout.readline().decode()
    assert "unreachable" in answer or (REFUSED in answer and not box.uses("userns"))  # where only Landlock hides it
    if box.layer.as_root:  # root's directory is always hidden, so give the socket a second name
        os.link(path, path := Path("/var/lib/alias-of-control"))
    try:
        granted = (
            "unreachable" if box.uses("bpf_lsm") else REFUSED
        )  # it evaluates the name that the socket was bound to
        for flags, words in ((uid_0, "unreachable"), (["--allow-socket", path, *uid_0], granted)):
            result = box.enforcer("run", *flags, "--", "python3", "-c", CLIENT, path, "stop", policy=OPEN)
            assert words in result.out, result
        assert '"init"' in ask(box, path, "status")
        assert victim.poll() is None
        assert '"result"' in ask(box, path, "stop")
    finally:
        path.unlink(missing_ok=True)
    assert box.finish(victim).status == 143


def test_another_user_is_refused_even_if_the_modes_are_opened(box):
    victim = box.start_run("sleep", "600")
    path = control_of(box)
    stranger = {"as_root": True, "user": UID + 1}
    assert ask(box, path, "stop", **stranger) == "unreachable\n"
    alias = Path("/var/lib/open-control") if box.layer.as_root else box.outside / "control"
    os.link(path, alias)
    try:
        alias.chmod(0o777)
        assert REFUSED in ask(box, alias, "stop", **stranger)
    finally:
        alias.unlink()
    assert '"init"' in ask(box, path, "status")
    assert victim.poll() is None


def test_the_state_directory_may_be_longer_than_an_address(user_box):
    state = user_box.mkdir(user_box.outside / ("long" * 50))
    victim = user_box.start_run("sleep", "600", env={"XDG_STATE_HOME": str(state)})
    path = control_of(user_box, state)
    assert '"result"' in ask(user_box, path, "stop")
    assert (user_box.finish(victim).status, path.exists()) == (143, False)
