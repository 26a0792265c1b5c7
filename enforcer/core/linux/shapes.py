"""JSON messages from a process that may be hostile, and the check that each has the shape expected of it.

A shape is ``int``, ``str``, ``bool``, ``bytes`` or ``None``; a tuple of shapes, for a record; or a list of one
shape, for any number of those. Nothing that is decoded can run code, and nothing of another shape gets through.
"""

from collections.abc import Mapping

from enforcer.core.startup.light import Any, encode_basestring_ascii, make_encoder, make_scanner

_INTEGERS = range(-(1 << 63), 1 << 64)


class _Syntax:
    """The settings of json's scanner. Importing ``json`` itself would cost every launch two milliseconds."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


_chunks = make_encoder(None, bytes.hex, encode_basestring_ascii, None, ":", ",", False, False, False)
_scan = make_scanner(_Syntax)  # type: ignore[arg-type]


def encode(value: object) -> bytes:
    """Return a value as JSON, with bytes in hexadecimal."""
    return "".join(_chunks(value, 0)).encode()


def decode(data: bytes, shapes: Mapping[str, object]) -> tuple[str, Any]:
    """Return the kind and body of ``[kind, body]``. Raises ValueError unless the body has that kind's shape."""
    try:
        message, end = _scan(text := data.decode("ascii"), 0)
    # Without ``json`` imported, the scanner fails to find its own exception class and raises SystemError.
    except (StopIteration, RecursionError, SystemError):
        raise ValueError("not JSON") from None
    if end != len(text) or type(message) is not list or len(message) != 2:
        raise ValueError("not a message")
    kind, body = message
    if type(kind) is not str or kind not in shapes:
        raise ValueError("an unknown kind")
    return kind, _checked(body, shapes[kind])


def _checked(value: Any, shape: Any) -> Any:
    kind = type(value)
    if kind is shape and (kind is not int or value in _INTEGERS):
        return value
    if value is None and shape is None:
        return None
    if kind is str and shape is bytes:
        return bytes.fromhex(value)
    if kind is list and type(shape) is tuple and len(value) == len(shape):
        return tuple(map(_checked, value, shape))
    if kind is list and type(shape) is list:
        return [_checked(item, shape[0]) for item in value]
    raise ValueError("the wrong shape")
