"""What the proxy bounds, and what it must never time out."""

import asyncio
import socket

import pytest

from enforcer.core.policy.match.hosts import parse_pattern
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.section import Network
from enforcer.core.proxy.access.authorizer import Authorizer
from enforcer.core.proxy.connection import Connection
from enforcer.core.proxy.poller import Watch, poller_of
from tests.harness.clients import curl, policy, python
from tests.harness.internet import GOOD


def echo(client):
    while data := client.recv(4096):
        client.sendall(data)


def test_connections_are_bounded(user_box, internet):
    internet.serve(GOOD.ipv4, 7, echo)
    source = f"""
        import contextlib, socket
        held = []
        for _ in range(8):
            with contextlib.suppress(OSError):
                each = socket.create_connection(("{GOOD.ipv4}", 7))
                each.sendall(b"x")
                held += [each] * len(each.recv(1))
        print(len(held))
    """
    assert user_box.bare(python(source)).out == "8\n"
    result = user_box.sh(python(source), policy=policy(allowed_hosts=["*"], max_connections=5))
    assert result.out == "5\n" and result.denied("net")[0]["rule_id"] == "network.max_connections"


@pytest.mark.parametrize(("rate", "bounded"), [(2000, False), (1, True)])
def test_the_dns_rate_is_bounded(user_box, rate, bounded):
    source = r"""
        import socket
        resolver = socket.socket(type=socket.SOCK_DGRAM)
        for _ in range(100):
            resolver.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0\1a\7example\0\0\1\0\1", ("127.0.0.1", 53))
    """
    result = user_box.sh(python(source), policy=policy(allowed_hosts=["*"], dns_queries_per_second=rate))
    assert (len(result.of("dns")) < 100) == bool(result.denied("dns")) == bounded


def test_a_huge_head_is_refused_and_the_proxy_carries_on(user_box, internet):
    user_box.write("headers", "".join(f"X-{number}: {'a' * 1000}\n" for number in range(70)))
    script = f"{curl(f'http://{GOOD.name}', '-H @headers')}; {curl(f'http://{GOOD.name}')}"
    assert user_box.bare(script).out.count("hello") == 2
    result = user_box.sh(script, flags=("--allow-domain", GOOD.name))
    assert result.out.count("hello") == 1 and result.denied("net")[0]["rule_id"] == "<malformed>"


class SkippingLoop(asyncio.SelectorEventLoop):
    skipped = 0

    def time(self):
        return super().time() + self.skipped


@pytest.mark.parametrize(
    ("proxied", "first", "survives"),
    [(False, b"", True), (False, b"hi\n", True), (False, b"\x16\x03\x01", False), (True, b"", False)],
    ids=["silent", "established", "half a hello", "no request"],
)
def test_after_an_idle_hour_only_a_handshake_has_been_dropped(internet, proxied, first, survives):
    internet.serve(GOOD.ipv4, 7, echo)

    async def scenario():
        loop = asyncio.get_running_loop()
        client, accepted = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        authorizer = Authorizer(NetworkEvaluator(Network(allowed_hosts=(parse_pattern("*"),))), lambda *_: None)
        connection = Connection(Watch(poller_of(loop), accepted), authorizer, lambda: None)
        with client, accepted:
            client.send(first)
            serving = asyncio.create_task(connection.proxied() if proxied else connection.bound_for(GOOD.ipv4, 7))
            while not (proxied or internet.connections):
                await asyncio.sleep(0.01)
            for step in (0, 1800, 1800):
                loop.skipped += step
                for _ in range(50):
                    await asyncio.sleep(0)
            if serving.done():
                return False
            client.send(b"still here\n")
            client.shutdown(socket.SHUT_WR)
            await serving
            return client.recv(100) == first + b"still here\n"

    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        assert runner.run(scenario()) == survives
