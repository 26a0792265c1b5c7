"""Find the TCP sockets that listen on a port, in this network namespace."""

import os
import struct

from enforcer.core.linux import netlink
from enforcer.core.linux.sockets import INTERNET
from enforcer.core.startup.light import socket

SOCK_DIAG_BY_FAMILY = 20
TCP_LISTEN = 10

_REQUEST = struct.Struct("=BBxxI2s46x")  # inet_diag_req_v2: family, protocol, states and source port
_REPLY = struct.Struct("=4x2s62xI")  # inet_diag_msg: source port and inode


def listeners_on(port: int) -> set[int]:
    """Return the listeners' inodes. Where sock_diag is missing or refused, this takes milliseconds."""
    try:
        return from_sock_diag(port)
    except OSError:
        return from_proc(port)


def from_sock_diag(port: int) -> set[int]:
    wanted = port.to_bytes(2)
    requests = [_REQUEST.pack(family, socket.IPPROTO_TCP, 1 << TCP_LISTEN, wanted) for family in INTERNET]
    replies = netlink.dump(netlink.NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, requests)
    return {inode for source, inode in map(_REPLY.unpack_from, replies) if source == wanted}


def from_proc(port: int) -> set[int]:
    found = set()
    for table in filter(os.path.exists, ("/proc/self/net/tcp", "/proc/self/net/tcp6")):
        with open(table, "rb", buffering=1024) as rows:
            next(rows)
            for fields in map(bytes.split, rows):
                if int(fields[3], 16) != TCP_LISTEN:  # the kernel lists listeners first
                    break
                if int(fields[1][-4:], 16) == port:
                    found.add(int(fields[9]))
    return found
