"""BLAKE2b, the same function that ``hashlib`` exports, without loading OpenSSL."""

from _blake2 import blake2b

__all__ = ["blake2b"]
