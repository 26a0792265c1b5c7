"""Ed25519 keys: the private file, a trust store's entry, and the JSON that they and signatures share.

- A private key is refused if its mode is wider than 0600, or if it is another user's and we are not root.
- A public key's id is the SHA-256 of the key, and is checked on reading.
- An entry with an unknown field, version or algorithm is refused.
"""

import base64
import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enforcer.core.base.errors import PolicyError
from enforcer.core.startup.digest import sha256_hex
from enforcer.features.identity.ownership import read_file

FORMAT_VERSION = 1
ALGORITHM = "ed25519"
MAX_DOCUMENT = 64 << 10


class PublicKey(NamedTuple):
    """One entry of a trust store."""

    raw: bytes
    label: str = ""
    expires: datetime | None = None

    @property
    def id(self) -> str:
        return sha256_hex(self.raw)

    def document(self) -> bytes:
        fields = {"key_id": self.id, "public_key": to_base64(self.raw), "label": self.label}
        fields["trusted_since"] = spell_time(datetime.now(UTC))
        return write_document(fields | ({"expires_at": spell_time(self.expires)} if self.expires else {}))


def parse_public_key(raw: bytes) -> PublicKey:
    """Parse a trust store's entry, or raise ValueError. An unknown field is refused: it may be a misspelt expiry."""
    fields = read_document(raw)
    known = {"version", "algorithm", "key_id", "public_key", "label", "trusted_since", "expires_at"}
    if unknown := sorted(fields.keys() - known):
        raise ValueError(f"unknown field '{unknown[0][:40]}'")
    expires = parse_time(text_field(fields, "expires_at")) if fields.get("expires_at") is not None else None
    label = text_field(fields, "label") if "label" in fields else ""
    key = PublicKey(bytes_field(fields, "public_key", 32), label, expires)
    if text_field(fields, "key_id") != key.id:
        raise ValueError("key_id is not the SHA-256 of public_key")
    return key


def generate() -> tuple[bytes, bytes]:
    """Return a new private key as PKCS #8 PEM, and the public key's raw bytes."""
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return pem, key.public_key().public_bytes_raw()


def load_private_key(path: str) -> Ed25519PrivateKey:
    try:
        raw, status = read_file(path, MAX_DOCUMENT)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        hint = "; make one with `enforcer policy keygen`, or name one with --key" if missing else ""
        raise PolicyError(f"cannot read the private key {path}: {error.strerror}{hint}") from None
    if status.st_mode & 0o7177:
        raise PolicyError(f"the private key {path} has mode {status.st_mode & 0o7777:04o}; chmod 600 {path}")
    if os.geteuid() not in (0, status.st_uid):
        raise PolicyError(f"the private key {path} belongs to another user")
    try:
        key = serialization.load_pem_private_key(raw.removeprefix(b"\xef\xbb\xbf"), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise PolicyError(f"{path} is not an Ed25519 private key in PEM, without a passphrase")
    return key


def write_document(fields: Mapping[str, object], version: int = FORMAT_VERSION) -> bytes:
    return json.dumps({"version": version, "algorithm": ALGORITHM, **fields}, indent=2).encode() + b"\n"


def read_document(raw: bytes, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    try:
        fields = json.loads(raw)
    except (ValueError, RecursionError):
        raise ValueError("not JSON") from None
    if not isinstance(fields, dict) or type(fields.get("version")) is not int:
        raise ValueError("expected a JSON object with a version")
    if not 1 <= fields["version"] <= newest:
        raise ValueError(f"this enforcer reads format {newest}, not {fields['version']}; upgrade it")
    if fields.get("algorithm") != ALGORITHM:
        raise ValueError(f'algorithm must be "{ALGORITHM}"')
    return fields


def text_field(fields: Mapping[str, Any], name: str) -> str:
    if not isinstance(value := fields.get(name), str):
        raise ValueError(f"{name} must be a string")
    return value


def bytes_field(fields: Mapping[str, Any], name: str, length: int) -> bytes:
    text = text_field(fields, name)
    try:
        raw = base64.b64decode(text.rstrip("=") + "=" * (-length % 3), altchars=b"-_", validate=True)
    except ValueError:
        raw = b""
    if len(raw) != length:
        raise ValueError(f"{name} must be {length} bytes in base64")
    return raw


def to_base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def parse_time(text: str) -> datetime:
    """Parse an ISO 8601 time, or raise ValueError. With no zone, a time is UTC."""
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("expected a time such as 2030-01-31 or 2030-01-31T12:00:00Z") from None


def spell_time(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def default_private_key(state: str) -> str:
    """Return the default key's path. It is in the state directory, which every sandbox has hidden."""
    return f"{state}/signing/private.key"
