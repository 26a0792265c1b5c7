import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.proxy.protocols.sniff import MAX_OPENING, SniffResult, sniff

REQUEST = b"GET /path HTTP/1.1\r\nHost: a.example\r\n\r\n"


@pytest.mark.parametrize(
    "data",
    [REQUEST, b"\r\n" + REQUEST, REQUEST.replace(b"\r", b""), REQUEST.replace(b"GET", b"PROPFIND"), REQUEST + b"\xff"],
)
def test_http_is_recognised(data):
    assert sniff(data) == SniffResult(True, ["a.example"])


def test_part_of_a_request_asks_for_more():
    assert {sniff(REQUEST[:end]) for end in range(1, len(REQUEST))} == {None}


@pytest.mark.parametrize(
    "data",
    [
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"\0\0\0\x08\x04\xd2\x16\x2f",
        b"*1\r\n$4\r\nPING\r\n",
        b"GET key\r\n",
        b"EHLO a.example\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"\x16\x00",
    ],
    ids=["ssh", "postgresql", "redis", "memcached", "smtp", "http/2", "almost tls"],
)
def test_other_protocols_are_not_kept_waiting(data):
    assert sniff(data) == SniffResult(False, [])


@pytest.mark.parametrize("data", [b"GET  / HTTP/1.1\r\nHost: a\r\n\r\n", b"GET / http/1.1\r\nHost: a\r\n\r\n"])
def test_http_that_only_a_lenient_server_would_take_is_an_error(data):
    with pytest.raises(ValueError, match="malformed HTTP"):
        sniff(data)


@pytest.mark.parametrize("start", [b"GET /", b"\r\n"])
def test_waiting_is_bounded(start):
    with pytest.raises(ValueError, match="longer than"):
        sniff(start + start[-1:] * MAX_OPENING)


@given(
    st.sampled_from([b"\x16", b"\x16\x03\x01\x00\x08\x01\0\0", b"G", REQUEST[:20], REQUEST[:26], b"\0"]), st.binary()
)
def test_any_bytes_give_claims_from_them_or_a_value_error(start, rest):
    with contextlib.suppress(ValueError):
        opening = sniff(start + rest)
        assert opening is None or all(claim.encode("latin-1")[:1] in start + rest for claim in opening.claims)
