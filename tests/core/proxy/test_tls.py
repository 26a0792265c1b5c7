import contextlib
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.proxy.protocols.tls import looks_like_tls, server_names


def hello(name):
    """What OpenSSL sends first."""
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def vector(data, length_bytes):
    return len(data).to_bytes(length_bytes) + data


def record(data, kind=0x16):
    return bytes([kind, 3, 1]) + vector(data, 2)


def crafted(extensions):
    return record(b"\x01" + vector(bytes(34) + vector(b"", 1) + vector(b"\x13\x01", 2) + b"\x01\x00" + extensions, 3))


HELLO = hello("good.example")


def test_the_name_is_read():
    assert looks_like_tls(HELLO) and server_names(HELLO) == ["good.example"]


def test_a_hello_may_name_nobody():
    assert server_names(hello(None)) == server_names(crafted(b"")) == []


def test_every_name_is_read():
    def extension(*names):
        return bytes(2) + vector(vector(b"".join(b"\0" + vector(name, 2) for name in names), 2), 2)

    assert server_names(crafted(vector(extension(b"a", b"b") + extension(b"c"), 2))) == ["a", "b", "c"]


def test_part_of_a_hello_asks_for_more():
    assert {server_names(HELLO[:end]) for end in range(len(HELLO))} == {None}


@given(st.integers(1, 300), st.binary(max_size=20))
def test_splitting_into_records_hides_nothing(size, following):
    message = HELLO[5:]
    records = b"".join(record(message[at : at + size]) for at in range(0, len(message), size))
    assert server_names(records + following) == ["good.example"]


@pytest.mark.parametrize(
    "data",
    [
        record(b""),
        record(HELLO[5:20]) + record(b"\x01", kind=0x14) + record(HELLO[20:]),
        record(b"\x02" + HELLO[6:]),
        record(b"\x01" + vector(b"short", 3)),
        crafted(vector(bytes(2) + b"\xff\xff", 2)),
    ],
    ids=["empty record", "interrupted", "not a hello", "cut short", "extension overruns"],
)
def test_a_malformed_hello_is_an_error(data):
    with pytest.raises(ValueError, match="TLS"):
        server_names(data)


@given(st.dictionaries(st.integers(0, 250), st.integers(0, 255), max_size=6))
def test_a_damaged_hello_gives_names_from_it_or_a_value_error(damage):
    data = bytes(damage.get(at, byte) for at, byte in enumerate(HELLO))
    with contextlib.suppress(ValueError):
        assert all(name.encode("latin-1") in data for name in server_names(data) or ())
