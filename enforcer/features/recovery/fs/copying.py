"""Copy and hash ranges of files: by reflink where the filesystem has them, and keeping holes where it has not."""

import fcntl
import os
import struct
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

BLOCK = 4096  # a reflink starts on one
_STEP = 1 << 20
_FICLONERANGE = 0x4020940D


class Span(NamedTuple):
    """A range of bytes in an open file."""

    fd: int
    offset: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        """Yield the range's bytes, which are fewer than ``size`` if the file ends first."""
        at, end = self.offset, self.offset + self.size
        while at < end and (chunk := os.pread(self.fd, min(_STEP, end - at), at)):
            at += len(chunk)
            yield chunk

    def read(self) -> bytes:
        return os.pread(self.fd, self.size, self.offset) if self.size <= _STEP else b"".join(self.chunks())

    def digest(self) -> str:
        state = sha256()
        for chunk in self.chunks():
            state.update(chunk)
        return state.hexdigest()


def write_at(fd: int, data: bytes, offset: int) -> None:
    done = os.pwrite(fd, data, offset)
    while done < len(data):
        done += os.pwrite(fd, data[done:], offset + done)


def copy(source: Span, target: int, offset: int = 0) -> Span:
    """Copy a range to ``offset`` in ``target``, which must end at or before there, and return the copy's range.

    Hash the copy and not the source, which may be changing.
    """
    done = _clone(source, target, offset)
    for chunk in Span(source.fd, source.offset + done, source.size - done).chunks():
        if chunk[0] or chunk != bytes(len(chunk)):
            write_at(target, chunk, offset + done)
        done += len(chunk)
    os.ftruncate(target, offset + done)
    return Span(target, offset, done)


def _clone(source: Span, target: int, offset: int) -> int:
    """Share the whole blocks, and say how many bytes those are."""
    size = source.size - source.size % BLOCK
    if not size or source.offset % BLOCK or offset % BLOCK:
        return 0
    try:
        fcntl.ioctl(target, _FICLONERANGE, struct.pack("qQQQ", source.fd, source.offset, size, offset))
    except OSError:
        if os.fstat(target).st_size > offset:  # it got part of the way
            os.ftruncate(target, offset)
        return 0
    return size
