"""The relay between two socket pairs: order, back-pressure, the ends of streams, and filters."""

import asyncio
import contextlib
import random
import socket

import pytest

from enforcer.core.proxy.poller import Watch, poller_of
from enforcer.core.proxy.relay import READ_BYTES, Relay, pump, relay


@pytest.fixture
def ends():
    """The client, the proxy's two sockets, and the server."""
    with contextlib.ExitStack() as stack:
        pairs = (socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) for _ in range(2))
        yield [stack.enter_context(end) for pair in pairs for end in pair]


async def say(end, data):
    await asyncio.get_running_loop().sock_sendall(end, data)
    end.shutdown(socket.SHUT_WR)


async def hear(end):
    heard = bytearray()
    while more := await asyncio.get_running_loop().sock_recv(end, 50_000):
        heard += more
    return heard


async def turns():
    for _ in range(20):
        await asyncio.sleep(0)


@contextlib.contextmanager
def started(near, far, responses=None):
    with (
        contextlib.closing(Watch(poller_of(asyncio.get_running_loop()), near)) as watch,
        contextlib.closing(Relay(watch, far)) as both,
    ):
        both.start(responses)
        yield watch, both


@pytest.mark.parametrize("size", [0, 1, READ_BYTES - 1, READ_BYTES, READ_BYTES + 1, 5 << 20])
def test_both_directions_arrive_whole_and_leave_nothing_watched(ends, size):
    client, near, far, server = ends
    up, down = (random.Random(seed).randbytes(size) for seed in (1, 2))

    async def scenario():
        heard = await asyncio.gather(
            hear(server), hear(client), say(client, up), say(server, down), relay(near, far, b"held")
        )
        assert heard[:2] == [b"held" + up, down]
        assert not poller_of(asyncio.get_running_loop()).watches

    asyncio.run(scenario())


@pytest.mark.parametrize("piece", [1000, 1 << 18], ids=["copied", "spliced"])
def test_a_sink_that_does_not_read_stops_the_source_and_the_polling(ends, piece):
    client, near, far, server = ends

    async def scenario():
        pumping, sent = asyncio.create_task(pump(near, far)), 0
        with pytest.raises(BlockingIOError):
            while sent < 1 << 26:
                sent += client.send(bytes(piece))
                await turns()
        assert not poller_of(asyncio.get_running_loop()).epoll.poll(0)
        client.shutdown(socket.SHUT_WR)
        assert len(await hear(server)) == sent
        await pumping

    asyncio.run(scenario())


def test_the_client_is_not_passed_on_before_finish(ends):
    client, near, far, server = ends

    async def scenario():
        with started(near, far) as (_, both):
            await asyncio.gather(say(client, b"early"), say(server, b"banner"))
            assert await hear(client) == b"banner"
            await turns()
            with pytest.raises(BlockingIOError):
                server.recv(1)
            await both.finish()
            assert await hear(server) == b"early"

    asyncio.run(scenario())


def test_a_server_that_aborts_ends_the_wait_for_a_silent_client(ends):
    _, near, far, server = ends

    async def scenario():
        with started(near, far) as (watch, _):
            far.send(b"unread")
            asyncio.get_running_loop().call_soon(server.close)
            await watch.receive(1)

    with pytest.raises(ConnectionResetError):
        asyncio.run(scenario())


def test_a_filter_sees_every_piece_and_what_it_refuses_is_not_sent(ends):
    client, near, far, server = ends

    def refuse(data):
        if b"!" in data:
            raise LookupError
        return data, True

    async def scenario():
        with started(near, far) as (_, both):
            heard, saying = asyncio.create_task(hear(server)), asyncio.create_task(say(client, bytes(1 << 20) + b"!"))
            with pytest.raises(LookupError):
                await both.finish(requests=refuse)
        far.shutdown(socket.SHUT_WR)
        await saying
        assert set(await heard) == {0}

    asyncio.run(scenario())


def test_a_cancelled_relay_passes_nothing_more_and_watches_nothing(ends):
    client, near, far, server = ends

    async def scenario():
        poller = poller_of(asyncio.get_running_loop())
        relaying = asyncio.create_task(relay(near, far))
        await turns()
        relaying.cancel()
        await asyncio.wait([relaying])
        client.send(b"late")
        await turns()
        assert not poller.watches and not poller.epoll.poll(0)
        with pytest.raises(BlockingIOError):
            server.recv(1)

    asyncio.run(scenario())
