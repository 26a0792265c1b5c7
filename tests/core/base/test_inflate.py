import gzip
import tracemalloc
import zlib

import pytest

from enforcer.core.base.inflate import InflateError, TooLargeError, TruncatedError, inflate


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("size", [0, 1, 100_000])
def test_the_limit_is_exact(compress, size):
    assert inflate(compress(bytes(size)), size) == bytes(size)
    with pytest.raises(TooLargeError):
        inflate(compress(bytes(size + 1)), size)


@pytest.mark.parametrize("limit", [-1, 0, 1000])
def test_a_bomb_is_not_expanded(limit):
    bomb = gzip.compress(bytes(32 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError):
            inflate(bomb, limit)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_every_cut_is_noticed():
    data = gzip.compress(b"text")
    for length in range(len(data)):
        with pytest.raises(TruncatedError):
            inflate(data[:length], 100, ignore_trailing=True)


def test_a_second_stream_is_refused_unless_ignored():
    data = gzip.compress(b"shown") + gzip.compress(b"smuggled")
    assert inflate(data, 100, ignore_trailing=True) == b"shown"
    with pytest.raises(InflateError, match="follows"):
        inflate(data, 100)


@pytest.mark.parametrize("data", [b"plain text", gzip.compress(b"text", mtime=0)[:-8] + bytes(8)])
def test_damage_is_refused(data):
    with pytest.raises(InflateError):
        inflate(data, 100)
