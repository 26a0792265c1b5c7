"""Serve the listeners that were opened inside the sandbox."""

import asyncio
import contextlib
import select
import socket
from collections.abc import Coroutine

from enforcer.linux.channel import Channel
from enforcer.plan.network import DNS_TCP, DNS_UDP, HANDOFF, HTTP_PROXY, LOCAL, TRANSPARENT
from enforcer.proxy import dns
from enforcer.proxy.connection import Connection
from enforcer.proxy.warden import Warden

_HANDLERS = {TRANSPARENT: Connection.transparent, HTTP_PROXY: Connection.proxied, LOCAL: Connection.local}
_DNS_IDLE_SECONDS = 10
_MAX_QUERY = 4096
_DRAIN_SECONDS = 2
_DRAIN_POLL_SECONDS = 0.001


class Server:
    def __init__(self, warden: Warden, listeners: list[tuple[str, socket.socket]]) -> None:
        self._warden = warden
        self._loop = asyncio.get_running_loop()
        self._ipv6 = _has_ipv6(listeners)
        self._lookups: set[socket.socket] = set()
        self._tasks: dict[asyncio.Task[None], Connection | None] = {}
        self._queues = select.poll()
        for role, listener in listeners:
            listener.setblocking(False)
            self._queues.register(listener, select.POLLIN)
            self._listen(role, listener)

    async def drain(self) -> None:
        """The sandbox has exited. What it sent last is still judged and delivered, as the kernel would have."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while (
                    self._queues.poll(0)
                    or self._lookups
                    or any(each is None or each.sending for each in self._tasks.values())
                ):
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)

    def _listen(self, role: str, listener: socket.socket) -> None:
        handler = {DNS_UDP: self._on_query, HANDOFF: self._on_handoff}.get(role, self._on_client)
        self._loop.add_reader(listener.fileno(), handler, role, listener)

    def _on_handoff(self, role: str, listener: socket.socket) -> None:
        """With no network namespace, the broker accepts each connection, and says where it was going."""
        role, destination, fds = Channel(listener).receive()
        for client in (socket.socket(fileno=fd) for fd in fds):
            client.setblocking(False)
            if role == DNS_UDP:
                self._lookups.add(client)
                self._loop.add_reader(client.fileno(), self._on_lookup, client)
            else:
                self._serve(role, client, destination)

    def _on_lookup(self, client: socket.socket) -> None:
        """It stands in for a UDP socket."""
        try:
            if query := client.recv(_MAX_QUERY):
                if reply := self._answer(query):
                    client.send(reply)
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self._loop.remove_reader(client.fileno())
        self._lookups.discard(client)
        client.close()

    def _answer(self, query: bytes) -> bytes | None:
        return dns.answer(query, self._warden.names, self._warden.permits_lookup, self._ipv6)

    def _on_query(self, role: str, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            query, client = listener.recvfrom(_MAX_QUERY)
            if reply := self._answer(query):
                listener.sendto(reply, client)

    def _on_client(self, role: str, listener: socket.socket) -> None:
        try:
            client, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors: leave the rest queued, without spinning
            self._loop.remove_reader(listener.fileno())
            self._loop.call_later(0.1, self._listen, role, listener)
            return
        client.setblocking(False)
        self._serve(role, client)

    def _serve(self, role: str, client: socket.socket, destination: tuple[str, int] | None = None) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = None if role == DNS_TCP else Connection(client, self._warden)
        if connection is None:
            serving = self._dns_stream(client)
        elif destination and role == TRANSPARENT:
            serving = connection.bound_for(*destination)
        else:
            serving = _HANDLERS[role](connection)
        task = self._loop.create_task(_closing(client, serving))
        self._tasks[task] = connection
        task.add_done_callback(self._tasks.pop)

    async def _dns_stream(self, client: socket.socket) -> None:
        held = b""
        while more := await asyncio.wait_for(self._loop.sock_recv(client, _MAX_QUERY), _DNS_IDLE_SECONDS):
            held += more
            while len(held) >= (end := 2 + int.from_bytes(held[:2])):
                reply, held = self._answer(held[2:end]), held[end:]
                if reply is None:
                    return
                await self._loop.sock_sendall(client, len(reply).to_bytes(2) + reply)


async def _closing(client: socket.socket, serving: Coroutine[None, None, None]) -> None:
    with client, contextlib.suppress(OSError):
        await serving


def _has_ipv6(listeners: list[tuple[str, socket.socket]]) -> bool:
    """A sandbox with no network of its own has IPv6 if the host's loopback does."""
    if any(role != HANDOFF for role, _ in listeners):
        return any(listener.family == socket.AF_INET6 for _, listener in listeners)
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as probe:
        probe.bind(("::1", 0))
        return True
    return False
