"""The race between a host's addresses, with each attempt stubbed."""

import asyncio
import contextlib
import errno
import socket

import pytest

from enforcer.core.proxy.upstream import tcp


@pytest.fixture
def begun():
    """Each attempt's socket, by address."""
    return {}


@pytest.fixture
def connect(monkeypatch, begun):
    """An attempt is one end of a socket pair, which is full until it has connected."""

    def begin(address, port, make):
        if address in ("ECONNREFUSED", "ENETUNREACH"):
            raise OSError(getattr(errno, address), address)
        near, far = map(stack.enter_context, socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
        with contextlib.suppress(BlockingIOError):
            while address != "up":
                near.send(bytes(1 << 16))
        if address in ("slow", "reset"):
            answer = far.close if address == "reset" else lambda: far.recv(1 << 24)
            asyncio.get_running_loop().call_later(0.05, answer)
        begun[address] = near
        return near

    monkeypatch.setattr(tcp, "_begin", begin)
    monkeypatch.setattr(tcp, "_HEAD_START_SECONDS", 0.001)
    with contextlib.ExitStack() as stack:
        yield lambda *addresses: asyncio.run(tcp.connect(list(addresses), 80))


@pytest.mark.parametrize(
    ("addresses", "winner"),
    [
        (["ENETUNREACH", "up"], "up"),
        (["silent", "up"], "up"),
        (["slow", "ENETUNREACH"], "slow"),
        (["up", "silent"], "up"),
        (["reset", "slow"], "slow"),
    ],
)
def test_an_address_that_answers_wins_and_the_rest_are_closed(connect, begun, addresses, winner):
    assert connect(*addresses) is begun[winner]
    assert [address for address, attempt in begun.items() if attempt.fileno() >= 0] == [winner]


def test_the_first_error_is_the_one_told(connect):
    with pytest.raises(ConnectionRefusedError):
        connect("ECONNREFUSED", "ENETUNREACH")
    with pytest.raises(ConnectionResetError):
        connect("reset", "ENETUNREACH")


def test_silence_times_out(connect, monkeypatch):
    monkeypatch.setattr(tcp, "_CONNECT_SECONDS", 0.01)
    with pytest.raises(TimeoutError):
        connect("silent", "silent")
