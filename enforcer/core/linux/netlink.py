"""Replay netlink messages that were encoded beforehand."""

import errno
import os
import struct
from collections.abc import Iterator

from enforcer.core.startup.light import socket

NETLINK_ROUTE = 0
NETLINK_NETFILTER = 12
NLM_F_ACK = 4
NLMSG_ERROR = 2


def _messages(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    while data:
        length, kind, flags = struct.unpack_from("IHH", data.ljust(8))
        if not 16 <= length <= len(data):
            raise OSError(errno.EBADMSG, "netlink: a damaged message")
        yield kind, flags, data[16:length]
        data = data[(length + 3) & ~3 :]


def replay(protocol: int, batch: bytes) -> None:
    """Send a batch, and raise its first error."""
    expected = sum(1 for _, flags, _ in _messages(batch) if flags & NLM_F_ACK)
    connection = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    try:
        connection.send(batch)
        while expected:
            # The kernel has answered by the time send returns, so a missing answer is an error and not a wait.
            for kind, _, body in _messages(connection.recv(65536, socket.MSG_DONTWAIT)):
                if kind == NLMSG_ERROR:
                    if code := -struct.unpack_from("i", body)[0]:
                        raise OSError(code, f"netlink: {os.strerror(code)}")
                    expected -= 1
    finally:
        connection.close()
