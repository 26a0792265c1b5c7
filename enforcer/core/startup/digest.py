"""SHA-256 of small inputs, without the milliseconds that loading OpenSSL adds to every launch."""

import sys

if sys.version_info >= (3, 12):
    _MODULE = "_sha2"
else:
    _MODULE = "_sha256"


def sha256_hex(data: bytes) -> str:
    try:
        module = __import__(_MODULE if len(data) < 1 << 18 else "hashlib")
    except ImportError:
        module = __import__("hashlib")
    digest: str = module.sha256(data).hexdigest()
    return digest
