"""Detached signatures over a file's raw bytes, and the trust store that says whose count.

- A signature covers the file's bytes, its name and its serial. The signer and the time are notes.
- Format 1 covers only the bytes, and has serial 0. No signature of one format verifies as one of the other.
- A store with an entry that is damaged, or that others could change, verifies nothing.
- A key has expired if any of its entries has.
"""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from enforcer.core.base.errors import PolicyError
from enforcer.features.governance.signing.serials import MAX_SERIAL, Serials, Signed
from enforcer.features.identity import keys
from enforcer.features.identity.keys import PublicKey
from enforcer.features.identity.ownership import check_ownership, read_file

SUFFIX = ".sig"
_FORMAT = 2
_PREFIX = b"\xffenforcer signature 2\0"


class SignatureError(PolicyError):
    """A file is not signed by a trusted key."""


def sign(raw: bytes, key: Ed25519PrivateKey, name: str, serial: int, signer: str = "") -> bytes:
    """Return the content of a signature file for ``raw``, as version ``serial`` of the policy ``name``."""
    fields = {
        "key_id": PublicKey(key.public_key().public_bytes_raw()).id,
        "name": name,
        "serial": serial,
        "signer": signer,
        "signed_at": keys.spell_time(datetime.now(UTC)),
        "signature": keys.to_base64(key.sign(_message(raw, name, serial))),
    }
    return keys.write_document(fields, _FORMAT)


def _message(raw: bytes, name: str, serial: int) -> bytes:
    return _PREFIX + b"%d\0%s\0" % (serial, name.encode()) + hashlib.sha256(raw).digest()


def _name_and_serial(fields: Mapping[str, Any]) -> tuple[str, int]:
    if fields["version"] == 1:
        return "", 0
    name, serial = keys.text_field(fields, "name"), fields.get("serial")
    if not (name and name.isprintable()):
        raise ValueError("name must be printable text")
    if type(serial) is not int or not 1 <= serial <= MAX_SERIAL:
        raise ValueError(f"serial must be a whole number from 1 to {MAX_SERIAL}")
    return name, serial


def read_signature(name: str, path: str) -> bytes:
    try:
        return read_file(path + SUFFIX, keys.MAX_DOCUMENT)[0]
    except FileNotFoundError:
        raise SignatureError(f"{name} is not signed: there is no {path}{SUFFIX}; see `enforcer policy sign`") from None
    except OSError as error:
        raise SignatureError(f"{name}: cannot read {path}{SUFFIX}: {error.strerror}") from None


class TrustStore(NamedTuple):
    """The directories of trusted public keys.

    They are read at each use, so a key that is removed or expires stops counting, even in a long run.
    """

    directories: Sequence[str]
    owners: Collection[int]  # who may be able to change it
    serials: Serials

    def accept(self, name: str, path: str, raw: bytes, signature: bytes) -> Signed:
        """Verify ``raw`` for use at ``path``. Also raises SignatureError if a newer version has run."""
        signed = self.verify(name, raw, signature)
        if newer := self.serials.newer(path, signed, {key.id for key in self.entries()}):
            has = f"serial {signed.serial}" if signed.serial else "no serial"
            raise SignatureError(
                f"{name} is older than a version that has run here: it has {has}, and that had {newer.serial}; "
                "to go back to it, sign it again with a higher serial, as `enforcer policy sign` does"
            )
        self.serials.accepted[path] = signed
        return signed

    def verify(self, name: str, raw: bytes, signature: bytes) -> Signed:
        """Return what a trusted key has said of ``raw``, or raise SignatureError."""
        try:
            fields = keys.read_document(signature, _FORMAT)
            signed_name, serial = _name_and_serial(fields)
            key_id, value = keys.text_field(fields, "key_id"), keys.bytes_field(fields, "signature", 64)
        except ValueError as error:
            raise SignatureError(f"{name}: its signature is damaged: {error}") from None
        if not (entries := [key for key in self.entries() if key.id == key_id]):
            raise SignatureError(
                f"{name} is signed by the key {key_id[:64]}, which is not in {' or '.join(self.directories)}"
            )
        try:
            if not serial and raw.startswith(_PREFIX):
                raise InvalidSignature
            message = _message(raw, signed_name, serial) if serial else raw
            Ed25519PublicKey.from_public_bytes(entries[0].raw).verify(value, message)
        except InvalidSignature:
            raise SignatureError(f"{name} has changed since it was signed, or the signature is another's") from None
        for key in entries:  # a second copy of an entry does not undo its expiry
            if key.expires and key.expires <= datetime.now(UTC):
                raise SignatureError(
                    f"{name} is signed by the key {key_id}, which expired {keys.spell_time(key.expires)}"
                )
        return Signed(key_id, signed_name, serial, hashlib.sha256(raw).hexdigest())

    def entries(self) -> list[PublicKey]:
        return [key for directory in self.directories if os.path.lexists(directory) for key in self._keys_in(directory)]

    def _keys_in(self, directory: str) -> list[PublicKey]:
        check_ownership(directory, self.owners, "the trust store")
        found, path = [], directory
        try:
            for name in sorted(name for name in os.listdir(directory) if name.endswith(".json") and name[0] != "."):
                check_ownership(path := f"{directory}/{name}", self.owners, "the key")
                found.append(keys.parse_public_key(read_file(path, keys.MAX_DOCUMENT)[0]))
        except (OSError, ValueError) as error:
            problem = error.strerror if isinstance(error, OSError) else error
            raise PolicyError(f"the trust store cannot be used: {path}: {problem}") from None
        return found
