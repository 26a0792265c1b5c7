"""Finding the sockets that listen on a port."""

import errno
import os
import socket
from contextlib import ExitStack

import pytest

from enforcer.core.linux import netlink, tcp_listeners


@pytest.mark.parametrize("find", [tcp_listeners.from_sock_diag, tcp_listeners.from_proc])
def test_every_listener_on_a_port_is_found_and_no_other_socket(find):
    with ExitStack() as held:
        first = held.enter_context(socket.create_server(("127.0.0.1", 0), reuse_port=True))
        address = first.getsockname()
        group = [held.enter_context(socket.create_server(address, reuse_port=True)) for _ in range(200)]
        held.enter_context(socket.create_server(("127.0.0.1", 0)))
        held.enter_context(socket.create_connection(address))
        assert find(address[1]) == {os.fstat(each.fileno()).st_ino for each in (first, *group)}
    assert find(address[1]) == set()


def test_a_dump_that_fails_raises():
    with pytest.raises(OSError, match="netlink"):
        netlink.dump(netlink.NETLINK_SOCK_DIAG, tcp_listeners.SOCK_DIAG_BY_FAMILY, [bytes([socket.AF_INET])])


def test_the_tables_are_read_where_sock_diag_is_missing(monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOENT, "netlink")

    monkeypatch.setattr(netlink, "dump", missing)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert tcp_listeners.listeners_on(server.getsockname()[1]) == {os.fstat(server.fileno()).st_ino}
