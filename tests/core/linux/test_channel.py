"""What crosses the sandbox's boundary is JSON of a declared shape."""

import marshal
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.base.errors import EnforcerError
from enforcer.core.linux.channel import InnerChannel, OuterChannel, descriptor_pair

EXPECTED = {"result": (int, bytes, [str], None, bool)}


@pytest.fixture
def ends():
    outer, inner = descriptor_pair()
    pair = OuterChannel(outer, EXPECTED), InnerChannel(inner)
    yield pair
    for end in pair:
        end.close()


@given(st.integers(-(1 << 63), (1 << 64) - 1), st.binary(), st.lists(st.binary().map(os.fsdecode)))
def test_a_message_arrives_as_it_was_sent(ends, number, data, names):
    ends[1].send("result", body := (number, data, names, None, True))
    assert ends[0].receive() == ("result", body, [])


@pytest.mark.parametrize(
    "data",
    [
        marshal.dumps(("result", (1, b"", [], None, True))),
        marshal.dumps(("result", compile("0", "", "eval"))),
        b"(\xff\xff\xff\x7f",  # to marshal, a tuple of two thousand million items
        b"[" * 100_000,
        b'["result",[' + b"9" * 50_000 + b',"",[],null,true]]',
        b'["result",[18446744073709551616,"",[],null,true]]',
        b'["result",[true,"",[],null,true]]',
        b'["result",[1.0,"",[],null,true]]',
        b'["result",[1,"zz",[],null,true]]',
        b'["result",[1,"",[1],null,true]]',
        b'["result",[1,"",[],null]]',
        b'["result",[1,"",[],null,true]] more',
        b'["other",[1,"",[],null,true]]',
        b'[["result"],1]',
        b'{"result":1,"a":2}',
        b'["result',
    ],
    ids=range(16),
)
def test_anything_else_stops_the_run(ends, data):
    os.write(ends[1].fd, data)
    with pytest.raises(EnforcerError, match="malformed message"):
        ends[0].receive()
