"""Detached signatures over a file's raw bytes, and the trust store that says whose count.

- Only the file's bytes are signed. The signer's name and the time are notes.
- A store with an entry that is damaged, or that others could change, verifies nothing.
- A key has expired if any of its entries has.
"""

import os
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from enforcer.core.base.errors import PolicyError
from enforcer.features.identity import keys
from enforcer.features.identity.keys import PublicKey
from enforcer.features.identity.ownership import check_ownership, read_file

SUFFIX = ".sig"


class SignatureError(PolicyError):
    """A file is not signed by a trusted key."""


def sign(raw: bytes, key: Ed25519PrivateKey, signer: str = "") -> bytes:
    """Return the content of a signature file for ``raw``. The name and the time in it are not signed."""
    return keys.write_document(
        {
            "key_id": PublicKey(key.public_key().public_bytes_raw()).id,
            "signer": signer,
            "signed_at": keys.spell_time(datetime.now(UTC)),
            "signature": keys.to_base64(key.sign(raw)),
        }
    )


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

    def verify(self, name: str, raw: bytes, signature: bytes) -> PublicKey:
        """Return the trusted key that signed ``raw``, or raise SignatureError."""
        try:
            fields = keys.read_document(signature)
            key_id, value = keys.text_field(fields, "key_id"), keys.bytes_field(fields, "signature", 64)
        except ValueError as error:
            raise SignatureError(f"{name}: its signature is damaged: {error}") from None
        if not (entries := [key for key in self.entries() if key.id == key_id]):
            raise SignatureError(
                f"{name} is signed by the key {key_id[:64]}, which is not in {' or '.join(self.directories)}"
            )
        try:
            Ed25519PublicKey.from_public_bytes(entries[0].raw).verify(value, raw)
        except InvalidSignature:
            raise SignatureError(f"{name} has changed since it was signed, or the signature is another's") from None
        for key in entries:  # a second copy of an entry does not undo its expiry
            if key.expires and key.expires <= datetime.now(UTC):
                raise SignatureError(
                    f"{name} is signed by the key {key_id}, which expired {keys.spell_time(key.expires)}"
                )
        return entries[0]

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
