"""The host's Unix sockets are closed unless listed. Every server here is the test's own."""

import contextlib
import os
import socket

import pytest

from tests.harness.attempts import attempt, permits, prepare, python
from tests.harness.machine import UID

OPEN = '[meta]\ndefault_action = "allow"\n'
NO_LANDLOCK = ["--without", "landlock"]
SETTINGS = {
    "balanced": {"flags": ["--allow", "~/outside"]},
    "open": {"flags": [], "policy": OPEN},
    "without-landlock": {"flags": NO_LANDLOCK, "policy": OPEN + "[network]\nallowed_hosts = []"},
}
EACH_SETTING = pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)


class Server:
    def __init__(self, address, kind=socket.SOCK_STREAM):
        self.socket = socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK)
        self.socket.bind(address)
        if not address.startswith("\0"):
            os.chown(address, UID, UID)
        if kind == socket.SOCK_STREAM:
            self.socket.listen()
        self._take = self.socket.accept if kind == socket.SOCK_STREAM else lambda: self.socket.recv(1)
        use = f"connect({address!r})" if kind == socket.SOCK_STREAM else f"sendto(b'x', {address!r})"
        self.client = python(f"import socket; socket.socket(socket.AF_UNIX, {int(kind)}).{use}")

    def reached(self):
        with contextlib.suppress(BlockingIOError):
            return bool(self._take())
        return False


@pytest.fixture
def serve(box):
    """Start a server, and show that an unconfined client reaches it."""
    with contextlib.ExitStack() as stack:

        def start(address, kind=socket.SOCK_STREAM):
            server = Server(str(address), kind)
            stack.enter_context(server.socket)
            prepare(box, server.client)
            assert server.reached()
            return server

        yield start


def reached(box, servers, **options):
    attempt(box, [server.client for server in servers], **options)
    return [server for server in servers if server.reached()]


@EACH_SETTING
def test_host_sockets_are_closed(box, serve, options):
    addresses = (box.outside / "a socket", box.workspace / "socket", "\0enforcer-test")
    servers = [*map(serve, addresses), serve(box.outside / "datagrams", socket.SOCK_DGRAM)]
    servers.append(serve("\0enforcer-test-datagrams", socket.SOCK_DGRAM))
    assert reached(box, servers, **options) == []


@EACH_SETTING
def test_a_listed_socket_opens_alone(box, serve, options):
    servers = [serve(box.outside / name) for name in ("listed", "agent.1", "other")]
    flags = [*options["flags"], "--allow-socket", "~/outside/listed", "--allow-socket", "~/outside/agent.*"]
    assert reached(box, servers, **options | {"flags": flags}) == servers[:2]


def test_a_listed_socket_needs_no_file_grant(box, serve):
    server = serve(box.outside / "listed")
    assert reached(box, [server], flags=["--allow-socket", "~/outside/listed"]) == [server]


@EACH_SETTING
def test_the_sandboxs_own_sockets_work(box, options):
    talk = "import socket; a, b = socket.socket(1), socket.socket(1); a.bind({0!r}); a.listen(); b.connect({0!r})"
    addresses = ("own", str(box.outside / "own"), "\0enforcer-test-own")
    permits(box, *(python(talk.format(address)) for address in addresses), **options)


def test_a_run_that_would_leave_abstract_sockets_open_is_refused(box):
    result = box.run("touch", "ran", policy=OPEN, flags=[*NO_LANDLOCK, "--without", "seccomp_notify"])
    assert (result.status, "abstract sockets" in result.err) == (126, True)
    assert not (box.workspace / "ran").exists()
