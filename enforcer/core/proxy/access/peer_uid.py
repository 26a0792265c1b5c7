"""Which user holds the far end of a connection on the loopback."""

import os
import socket
import struct

_TABLES = ("/proc/self/net/tcp", "/proc/self/net/tcp6")
_ATTEMPTS = 3  # a table that changes while it is read can skip a row


class PeerUid:
    """Finds the user of a loopback peer in the kernel's TCP tables."""

    def __init__(self) -> None:
        """Open the tables now, as the proxy cannot once it is confined."""
        self._tables = [os.open(path, os.O_RDONLY) for path in _TABLES if os.path.exists(path)]

    def peer(self, connection: socket.socket) -> int | None:
        """Return the uid of a connection's far end, or None if nobody holds it any more."""
        ends = (_spellings(*end[:2]) for end in (connection.getpeername(), connection.getsockname()))
        wanted = [b" %s %s " % pair for pair in zip(*ends, strict=True)]
        for fd in self._tables * _ATTEMPTS:
            with open(fd, "rb", buffering=0, closefd=False) as table:
                table.seek(0)
                text = table.read()
            for row in (text.partition(pair)[2].partition(b"\n")[0].split() for pair in wanted):
                if row and int(row[6]):  # its inode: a closed socket has none, and passes for root's
                    return int(row[4])
        return None


def _spellings(address: str, port: int) -> list[bytes]:
    """Return the ways in which the tables may spell an address and port.

    The tables print 32-bit words in the machine's order. An IPv6 socket may have dialled an IPv4 address.
    """
    forms = (
        [(socket.AF_INET6, address)]
        if ":" in address
        else [(socket.AF_INET, address), (socket.AF_INET6, f"::ffff:{address}")]
    )
    return [
        b"".join(b"%08X" % word for (word,) in struct.iter_unpack("=I", socket.inet_pton(*form))) + b":%04X" % port
        for form in forms
    ]
