"""What the broker and the supervisor hold in Landlock's place: host sockets before ABI 9, and scopes before 6."""

import signal
import socket
import subprocess
from dataclasses import replace

import pytest

from tests.harness.attempts import attempt, grants, prepare, python, refuses
from tests.harness.box import wait_until
from tests.harness.layers import LAYERS
from tests.harness.other_hosts import like_docker, use_older_landlock
from tests.harness.processes import descendants, watch
from tests.harness.unix_servers import *  # noqa: F403

HOST_NETWORK = '[filesystem]\nallow_globs = ["${WORKSPACE}", "~/outside"]\n'
HOSTS = {"abi8": (8, True), "abi5": (5, True), "abi8-docker": (8, False), "abi5-docker": (5, False)}


@pytest.fixture(params=HOSTS)
def box(request, user_box):
    abi, namespaces = HOSTS[request.param]
    use_older_landlock(user_box, abi)
    if not namespaces:
        user_box.layer, user_box.around = replace(LAYERS["no-userns"], flags=()), like_docker()
    return user_box


def test_host_sockets_made_during_the_run_are_closed(box, serve, monkeypatch):
    flags = ["--allow-socket", "~/outside/agents"]
    box.mkdir(box.outside / "agents")
    run = box.start_run("bash", "-c", "echo ready; bash", policy=HOST_NETWORK, flags=flags, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    monkeypatch.chdir(box.workspace)
    servers = [serve(each) for each in (box.outside / "agents/listed", box.outside / "late", "relative", "\0late")]
    linked = servers[1].client.replace(str(box.outside / "late"), "link")
    script = "\n".join([*(server.client for server in servers), "ln -s ~/outside/late link", linked])
    result = box.finish(run, script.encode())
    assert [server for server in servers if server.reached()] == servers[:1], result
    assert f"--allow-socket {box.outside}/late" in result.err


def test_host_sockets_that_were_there_are_closed(box, serve, monkeypatch):
    monkeypatch.chdir(box.workspace)
    servers = [serve("relative"), serve(box.outside / "stream"), serve(box.outside / "datagrams", socket.SOCK_DGRAM)]
    attempt(box, [server.client for server in servers], policy=HOST_NETWORK)
    assert not [server for server in servers if server.reached()]


def test_an_abstract_name_of_its_own_does_not_open_the_hosts_of_another_type(box, serve):
    server = serve("\0shared-name")
    script = python(
        "from socket import *; own = socket(AF_UNIX, SOCK_SEQPACKET); own.bind('\\0shared-name'); print('bound');"
        "socket(AF_UNIX).connect('\\0shared-name')"
    )
    prepare(box, script)
    assert server.reached()
    assert box.sh(script, policy=HOST_NETWORK).out == "bound\n" and not server.reached()


def test_a_name_cannot_pass_for_a_socket_that_has_gone(box):
    bind = "from socket import *; socket(AF_UNIX).bind({!r}); print('bound')"
    forged, harmless = (python(bind.format(name)) for name in ("\0a\n0: 2 0 0 0001 01 77", "\0a\nb"))
    assert box.bare(forged).out == box.sh(harmless, policy=HOST_NETWORK).out == "bound\n"
    assert "Invalid argument" in box.sh(forged, policy=HOST_NETWORK).err


def test_its_own_sockets_work(box):
    talk = "from socket import *; a, b = socket(1), socket(1); a.bind({0!r}); a.listen(); b.connect(a.getsockname())"
    talk += "; a.accept()[0].send(b'x'); assert b.recv(1)"
    addresses = ("own", str(box.outside / "own"), "\0enforcer-test-own", "")
    again = python("from socket import *\nfor _ in 'ab':\n with socket(1) as lock: lock.bind('\\0enforcer-test-lock')")
    grants(box, *(python(talk.format(address)) for address in addresses), again, policy=HOST_NETWORK)


def test_signals_stay_inside(box):
    neighbour = box.spawn(["sleep", "600"], start_new_session=False, process_group=0)
    handle = python(f"import os, signal; signal.pidfd_send_signal(os.pidfd_open({neighbour.pid}), 0)")
    refuses(box, f"kill -0 {neighbour.pid}", f"kill -0 -- -{neighbour.pid}", handle)
    inside = "import signal, threading; signal.pthread_kill(threading.get_ident(), 0); signal.raise_signal(28)"
    grants(box, "sleep 600 & kill $!", "timeout 0.1 sleep 600; test $? = 124", python(inside))
    script = "trap 'echo heard' TERM; kill -TERM 0"
    group = {"start_new_session": False, "process_group": neighbour.pid}
    assert box.sh(script, **group).out == "heard\n" and neighbour.poll() is None
    box.bare(script, **group)
    assert neighbour.wait(10) == -signal.SIGTERM


def test_killing_every_process_spares_the_enforcers_own(box):
    result = box.sh("sleep 600 & kill -9 -1; wait $!; echo $?; cat /etc/passwd > /dev/null && echo served")
    assert (result.status, result.out) == (0, "137\nserved\n"), result


@pytest.mark.parametrize("ending", ["exit", "killed"])
def test_a_daemon_ends_with_the_run(box, ending):
    run = box.start_run("bash", "-c", "(setsid sleep 600 >/dev/null 2>&1 &); echo ready; read", stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    wait_until(lambda: "sleep 600 " in descendants(run.pid).values())
    ended = watch(descendants(run.pid))
    if ending == "exit":
        box.finish(run, b"\n")
    else:
        run.kill()
    assert ended()
