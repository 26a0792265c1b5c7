"""Socket addresses as an IP address and a port, with IPv4 in its mapped form."""

import errno
import struct

from enforcer.core.linux import sockets
from enforcer.core.policy.match.addresses import parse_address
from enforcer.core.startup.light import NamedTuple, socket
from enforcer.core.supervisor.intercept.arguments import failure

ANY_IPV6, ANY_IPV4 = 0, 0xFFFF << 32
WILDCARDS = (ANY_IPV4, ANY_IPV6)


class Endpoint(NamedTuple):
    """One end of a datagram's way."""

    address: int
    port: int


def is_ipv4(address: int) -> bool:
    return address >> 32 == 0xFFFF


def loopback_like(address: int) -> int:
    """Return the loopback address of the same family."""
    return ANY_IPV4 | socket.INADDR_LOOPBACK if is_ipv4(address) else 1


def unpack(raw: bytes, family: int) -> Endpoint:
    """Parse an address that was given to a socket of ``family``. An IPv6 socket takes IPv4 addresses too."""
    if sockets.family_of(raw) not in (family, socket.AF_INET):
        raise failure(errno.EAFNOSUPPORT if len(raw) >= 16 else errno.EINVAL)
    host, port = sockets.host_and_port(raw)
    return Endpoint(parse_address(host) or 0, port)


def pack(endpoint: Endpoint, family: int) -> bytes:
    address = endpoint.address.to_bytes(16)
    rest = address[12:] + bytes(8) if family == socket.AF_INET else bytes(4) + address + bytes(4)
    return struct.pack("H", family) + endpoint.port.to_bytes(2) + rest
