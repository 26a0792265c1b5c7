"""The race between a host's addresses, with each attempt stubbed."""

import asyncio
import errno
from unittest.mock import Mock

import pytest

from enforcer.core.proxy.upstream import tcp


@pytest.fixture
def connect(monkeypatch):
    async def attempt(address, port, make):
        await asyncio.sleep({"silent": 3600, "slow": 0.05}.get(address, 0))
        if address in ("ECONNREFUSED", "ENETUNREACH"):
            raise OSError(getattr(errno, address), address)
        return Mock(address=address)

    monkeypatch.setattr(tcp, "_attempt", attempt)
    monkeypatch.setattr(tcp, "_HEAD_START_SECONDS", 0.001)
    return lambda *addresses: asyncio.run(tcp.connect(list(addresses), 80))


@pytest.mark.parametrize(
    ("addresses", "winner"),
    [
        (["ENETUNREACH", "up"], "up"),
        (["silent", "up"], "up"),
        (["slow", "ENETUNREACH"], "slow"),
        (["up", "silent"], "up"),
    ],
)
def test_an_address_that_answers_wins(connect, addresses, winner):
    upstream = connect(*addresses)
    assert upstream.address == winner and not upstream.close.called


def test_the_first_error_is_the_one_told(connect):
    with pytest.raises(ConnectionRefusedError):
        connect("ECONNREFUSED", "ENETUNREACH")


def test_silence_times_out(connect, monkeypatch):
    monkeypatch.setattr(tcp, "_CONNECT_SECONDS", 0.01)
    with pytest.raises(TimeoutError):
        connect("silent", "silent")
