"""Digests of small inputs, without the milliseconds that loading OpenSSL adds to every launch."""

import sys

if sys.version_info >= (3, 12):
    _MODULE = "_sha2"
else:
    _MODULE = "_sha256"


def sha256_hex(data: bytes) -> str:
    return _hex(_MODULE, "sha256", data)


def sha1_hex(data: bytes) -> str:
    """Return the digest by which git names an object."""
    return _hex("_sha1", "sha1", data)


def _hex(small_module: str, algorithm: str, data: bytes) -> str:
    try:
        module = __import__(small_module if len(data) < 1 << 18 else "hashlib")
    except ImportError:
        module = __import__("hashlib")
    digest: str = getattr(module, algorithm)(data, usedforsecurity=algorithm != "sha1").hexdigest()
    return digest
