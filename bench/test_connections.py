"""A thousand connections that are all open at once."""

import resource

from tests.harness.clients import python
from tests.harness.internet import GOOD

COUNT = 1000


def test_a_thousand_concurrent_connections(user_box, internet, benchmark, record):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    source = rf"""
        import socket
        held = [socket.create_connection(("{GOOD.name}", 80)) for _ in range({COUNT})]
        for each in held:
            each.sendall(b"GET / HTTP/1.1\r\nHost: {GOOD.name}\r\n\r\n")
        print(sum(each.recv(12) == b"HTTP/1.1 200" for each in held))
    """
    result = benchmark.pedantic(user_box.sh, (python(source),), {"flags": ("--allow-domain", GOOD.name)}, rounds=3)
    assert result.out == f"{COUNT}\n", result
    record(f"a run with {COUNT:,} concurrent connections", benchmark.stats.stats.median * 1000, "ms")
