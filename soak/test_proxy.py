"""200,000 connections, and 10 GB, through one proxy each."""

import socket
from collections import Counter
from pathlib import Path

import pytest

from soak import client, logs
from soak.gauge import ROUNDS, Gauge
from tests.harness.internet import GOOD
from tests.harness.live import Shell

PORT = 7000


@pytest.fixture
def drive(box, owner, traces, scaled, figures):
    """Run the client once a round, and return how many connections were logged, by action and host."""

    def drive(arguments):
        cap = scaled(16)
        box.write("client.py", Path(client.__file__).read_text())
        box.write(box.home / "policy.toml")
        traces.begin()
        network = f'network.allowed_hosts = ["{GOOD.name}:{PORT}", "*.{GOOD.name}:{PORT}", "{GOOD.ipv4}:{PORT}"]'
        shell = Shell(owner, policy=logs.policy(cap, network))
        gauge = Gauge(shell.process.pid)
        traces.follow(shell.process.pid)
        for number in range(ROUNDS):
            status, _ = shell(f"python3 -S client.py {arguments(number)}")
            assert status == 0, shell.end().err
            gauge.sample()
        assert shell.end().status == 0
        logs.assert_session_matches(owner.directory / shell.id, box.log, cap, figures)
        logged = Counter((each["action"], each["host"]) for each in logs.events(box.log) if each["event"] == "net")
        gauge.assert_level(figures)
        traces.assert_none()
        return logged

    return drive


def test_200_000_connections(drive, internet, scaled, figures):
    def answer(link):
        link.sendall(message := link.recv(16, socket.MSG_WAITALL))
        if int(message[1:]) % client.RESETS_EVERY == 0:
            link.recv(1)  # the proxy has both ends open when the reset comes

    batch = scaled(200_000 // ROUNDS)
    internet.serve(GOOD.ipv4, PORT, answer)
    internet.serve(GOOD.ipv6, PORT, answer)
    logged = drive(lambda number: f"connections {GOOD.name} {GOOD.ipv4} {PORT} {number * batch} {batch}")
    serials = range(batch * ROUNDS)
    denied = serials[:: client.DENIED_EVERY]
    figures["connections"] = f"{len(serials)}, and {len(denied)} denied"
    expected = Counter(("allow", client.name_of(serial, GOOD.name, GOOD.ipv4)) for serial in serials)
    assert logged == expected + Counter(("deny", client.name_of(serial, GOOD.name, GOOD.ipv4)) for serial in denied)


def test_10_gb(drive, internet, scaled, figures):
    def echo(link):
        buffer = memoryview(bytearray(client.BLOCK))
        while count := link.recv_into(buffer):
            received.append(count)
            link.sendall(buffer[:count])

    received, streams = [], ROUNDS * client.STREAMS
    size = scaled(10**10 // 2 // streams)  # each byte passes twice
    internet.serve(GOOD.ipv4, PORT, echo)
    internet.serve(GOOD.ipv6, PORT, echo)
    assert drive(lambda number: f"stream {GOOD.name} {PORT} {size}") == {("allow", GOOD.name): streams}
    figures["bytes each way"] = sum(received)
    assert sum(received) == size * streams
