"""Decompress untrusted data. No more than one byte over the limit is ever produced."""

import zlib

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class InflateError(ValueError):
    """The data is not one whole gzip or zlib stream within the limit."""


class TooLargeError(InflateError):
    """The stream holds more than the limit."""


class TruncatedError(InflateError):
    """The data ends before the stream does."""


def inflate(data: bytes | bytearray, limit: int, *, ignore_trailing: bool = False) -> bytes:
    """Return the content of a gzip or zlib stream, of at most ``limit`` bytes.

    Bytes after the stream are an error unless ``ignore_trailing``, since another reader might decode them too.
    """
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        content = inflater.decompress(data, max(limit, 0) + 1)  # zlib takes 0 for no limit
    except zlib.error as error:
        raise InflateError(str(error)) from None
    if len(content) > limit:
        raise TooLargeError(f"it holds more than {limit} bytes")
    if not inflater.eof:
        raise TruncatedError("the compressed stream is cut short")
    if inflater.unused_data and not ignore_trailing:
        raise InflateError("other data follows the compressed stream")
    return content
