"""IP addresses as 128-bit numbers, IPv4 in its mapped form, and the ranges that policy cares about.

Every spelling of an address becomes the same number. An IPv6 address that carries an IPv4 address (NAT64, 6to4,
IPv4-compatible) is private or forbidden if either address is.
"""

from enforcer.core.startup.light import NamedTuple, socket

# DNS answers inside the sandbox come from these ranges.
SYNTHETIC_IPV4 = "198.18.0.0/15"
SYNTHETIC_IPV6 = "fd65:6e66:6f72::/111"

_MAPPED = 0xFFFF << 32


class Range(NamedTuple):
    """An inclusive range of addresses, with its text as written."""

    first: int
    last: int
    text: str

    def holds(self, address: int) -> bool:
        return self.first <= address <= self.last


def parse_address(text: str) -> int | None:
    """Return the number for any spelling that a resolver takes for an address (``0x7f.1``, ``2130706433``), or None."""
    try:
        if ":" in text:
            return int.from_bytes(socket.inet_pton(socket.AF_INET6, text))
        if text[:1].isdigit() and text.replace(".", "").isalnum():
            return _MAPPED | int.from_bytes(socket.inet_aton(text))
    except (OSError, ValueError):
        pass
    return None


def format_address(address: int) -> str:
    if address >> 32 == 0xFFFF:
        return socket.inet_ntoa(address.to_bytes(16)[12:])
    return socket.inet_ntop(socket.AF_INET6, address.to_bytes(16))


def parse_range(text: str) -> Range:
    base, slash, length = text.partition("/")
    width = 128 if ":" in base else 32
    address = parse_address(base) if width == 128 or base.count(".") == 3 else None
    if address is None or (slash and not (length.isascii() and length.isdigit() and int(length) <= width)):
        raise ValueError("expected an address range such as 192.0.2.0/24 or 2001:db8::/32")
    spare = (1 << (width - int(length or width))) - 1
    return Range(address & ~spare, address | spare, text)


def _ranges(listing: str) -> tuple[Range, ...]:
    return tuple(parse_range(text) for text in listing.split())


_LOOPBACK = _ranges("127.0.0.0/8 0.0.0.0/32 ::1/128 ::/128")
# Link-local, then the metadata services outside it: Alibaba, Azure, Oracle, and AWS and Google over IPv6.
FORBIDDEN = _ranges(
    "169.254.0.0/16 fe80::/10 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::/32 fd20:ce::254 fd00:c1::a9fe:a9fe"
)
_PRIVATE = _LOOPBACK + _ranges(
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3"
    " ::/96 64:ff9b:1::/48 2001::/32 fc00::/7 fec0::/10 ff00::/8"
)
# IPv6 ranges that carry an IPv4 address (NAT64, 6to4, IPv4-compatible), and how far it is shifted.
_CARRIERS = tuple(zip(_ranges("64:ff9b::/96 2002::/16 ::/96"), (0, 80, 0), strict=True))


def destinations(address: int) -> list[int]:
    """Return the address, and the IPv4 address that a gateway would deliver it to."""
    carried = (_MAPPED | (address >> shift) & 0xFFFFFFFF for span, shift in _CARRIERS if span.holds(address))
    return [address, *carried]


def is_loopback(address: int) -> bool:
    return any(span.holds(address) for span in _LOOPBACK)


def is_forbidden(address: int) -> bool:
    return any(span.holds(destination) for destination in destinations(address) for span in FORBIDDEN)


def is_private(address: int) -> bool:
    return any(span.holds(destination) for destination in destinations(address) for span in _PRIVATE)
