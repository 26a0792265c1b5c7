"""Answer DNS without asking anyone: an allowed name gets a synthetic address that stands for it.

Invariants: no query is forwarded, so a lookup carries nothing off the machine. A denied name gets NXDOMAIN, and a
packet that does not parse gets no reply.
"""

from collections.abc import Callable

import dnslib

from enforcer.core.policy.match import hosts
from enforcer.core.policy.match.addresses import (
    SYNTHETIC_IPV4,
    SYNTHETIC_IPV6,
    format_address,
    parse_address,
    parse_range,
)
from enforcer.core.policy.network.redirects import Redirects

_RANGES = {dnslib.QTYPE.A: parse_range(SYNTHETIC_IPV4), dnslib.QTYPE.AAAA: parse_range(SYNTHETIC_IPV6)}
_LOOPBACK = {dnslib.QTYPE.A: "127.0.0.1", dnslib.QTYPE.AAAA: "::1"}
_RECORDS = {dnslib.QTYPE.A: dnslib.A, dnslib.QTYPE.AAAA: dnslib.AAAA}
_FIRST = 2  # after the range's own address and the sandbox's
_CAPACITY = min(span.last - span.first for span in _RANGES.values()) - _FIRST
_TTL = 60
_MAX_SHARING = 256  # names remembered for one redirected address


class NameTable:
    """Names and their synthetic addresses. When the range is used up, the oldest name gives way."""

    def __init__(
        self, redirects: Redirects | None = None, issued: Callable[[str, list[str]], None] | None = None
    ) -> None:
        """``issued`` is given a name's synthetic addresses before any client is."""
        self._redirects = redirects
        self._announce = issued
        self._redirected: dict[str, list[str]] = {}
        self._slots: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._issued = 0

    def answer(self, name: str, record_type: int, ipv6: bool) -> str:
        """Return a name's address, or "" if it has none of this type.

        A redirect's is given if the sandbox can dial it.
        """
        redirect = self._redirects and self._redirects.lookup(name)
        if not redirect or hosts.is_local(redirect.host) or (":" in redirect.host and not ipv6):
            return self.address(name, record_type)
        others = (other for other in self.sharing(redirect.host) if other != name)
        self._redirected[redirect.host] = [name, *others][:_MAX_SHARING]
        return redirect.host if (":" in redirect.host) == (record_type == dnslib.QTYPE.AAAA) else ""

    def sharing(self, address: str) -> list[str]:
        """Return the names that were redirected to an address, the latest first."""
        return self._redirected.get(address, [])

    def address(self, name: str, record_type: int) -> str:
        if name not in self._slots:
            slot = _FIRST + self._issued % _CAPACITY
            self._issued += 1
            self._slots.pop(self._names.get(slot, ""), None)
            self._slots[name], self._names[slot] = slot, name
            if self._announce:
                self._announce(name, [format_address(span.first + slot) for span in _RANGES.values()])
        return format_address(_RANGES[record_type].first + self._slots[name])

    def host(self, dialled: str) -> str:
        """Return the name behind a synthetic address; any other host as it is."""
        address = parse_address(dialled)
        for span in _RANGES.values():
            if address is not None and span.holds(address):
                return self._names.get(address - span.first, dialled)
        return dialled


def answer(packet: bytes, names: NameTable, permits: Callable[[str], bool], ipv6: bool) -> bytes | None:
    """Return the reply to one query, or None if it is not one. ``permits`` evaluates a name as it was sent."""
    try:
        query = dnslib.DNSRecord.parse(packet)
    except (dnslib.DNSError, RecursionError):
        return None
    if query.header.qr:
        return None
    header = dnslib.DNSHeader(id=query.header.id, qr=1, aa=1, ra=1, rd=query.header.rd)
    if query.header.opcode != dnslib.OPCODE.QUERY or len(query.questions) != 1:
        header.rcode = dnslib.RCODE.NOTIMP
        return bytes(dnslib.DNSRecord(header).pack())
    question = query.q
    reply = dnslib.DNSRecord(header, q=question)
    name = ".".join(label.decode("latin-1").replace(".", "\\.") for label in question.qname.label)
    local = name.lower().rpartition(".")[2] == "localhost"
    # Tools make reverse lookups unasked, and nothing could come of allowing one, so they are not evaluated.
    if name.lower().endswith((".in-addr.arpa", ".ip6.arpa")) or not (local or permits(name)):
        reply.header.rcode = dnslib.RCODE.NXDOMAIN
    elif question.qtype == dnslib.QTYPE.A or (question.qtype == dnslib.QTYPE.AAAA and ipv6):
        address = _LOOPBACK[question.qtype] if local else names.answer(hosts.normalise(name), question.qtype, ipv6)
        if address:
            reply.add_answer(
                dnslib.RR(question.qname, question.qtype, ttl=_TTL, rdata=_RECORDS[question.qtype](address))
            )
    try:
        return bytes(reply.pack())
    except (dnslib.DNSError, dnslib.DNSLabelError):  # a name that can be parsed but is too long to write
        return None
