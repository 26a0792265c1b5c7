"""What a socket call costs where the sandbox shares the host's network."""

import pytest

from tests.harness.clients import python
from tests.harness.internet import GOOD
from tests.harness.other_hosts import like_docker

TIMED = """
import os, socket, statistics, time
{setup}
def once():
    start = time.perf_counter()
    {step}
    return time.perf_counter() - start
print(statistics.median([once() for _ in range(1000)]) * 1e6)
"""
HOSTS = {"no user namespaces": None, "Docker": like_docker}
# The set-up, the step that is timed, and the target in microseconds.
WORK = {
    "a connection to the run's own server": (
        "server = socket.create_server(('127.0.0.1', 0)); address = server.getsockname()",
        "client = socket.socket(); client.connect(address); server.accept()[0].close(); client.close()",
        500,
    ),
    "a lookup": ("", f"socket.getaddrinfo({GOOD.name!r}, 80, socket.AF_INET)", None),
    "a datagram's sendto and recvfrom": (
        "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.1', 0)); address = s.getsockname()",
        "s.sendto(b'x', address); s.recvfrom(9)",
        None,
    ),
    "another socket's sendmsg and recvmsg": ("a, b = socket.socketpair()", "a.sendmsg([b'x']); b.recvmsg(9)", 10),
    "the same under a number that is kept for UDP": (
        "a, b = (socket.socket(fileno=os.dup2(s.fileno(), 1000 + s.fileno())) for s in socket.socketpair())",
        "a.sendmsg([b'x']); b.recvmsg(9)",
        None,
    ),
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("work", WORK)
def test_socket_calls(user_box, internet, benchmark, record, work, host):
    setup, step, target = WORK[work]
    script = python(TIMED.format(setup=setup, step=step))
    bare = float(user_box.bare(script).out)
    user_box.around = HOSTS[host] and HOSTS[host]()
    flags = ("--without", "userns", "--allow-domain", GOOD.name)
    result = benchmark.pedantic(user_box.sh, (script,), {"flags": flags}, rounds=1)
    record(f"{work}, {host}", float(result.out), "us", at_most=target, details={"bare_us": bare})
