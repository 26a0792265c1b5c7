"""Keys and signatures."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enforcer.features.governance.signing import signatures
from enforcer.features.identity import keys
from fuzz.target import never_refused, target

_PRIVATE = Ed25519PrivateKey.from_private_bytes(bytes(32))
_PUBLIC = keys.PublicKey(_PRIVATE.public_key().public_bytes_raw(), "label", keys.parse_time("2999-01-31"))


class _OneKey(signatures.TrustStore):
    def entries(self) -> list[keys.PublicKey]:
        return [_PUBLIC]


@target(_PUBLIC.document(), allowed=ValueError)
def public_key(data: bytes) -> None:
    key = keys.parse_public_key(data)
    with never_refused():
        assert keys.parse_public_key(key.document())[:2] == key[:2]


@target(signatures.sign(b"policy", _PRIVATE, "p", 1), allowed=signatures.SignatureError)
def signature(data: bytes) -> None:
    """No signature fits both the text that was signed and another."""
    store = _OneKey((), (), None)
    assert store.verify("p", b"policy", data)[:3] in ((_PUBLIC.id, "p", 1), (_PUBLIC.id, "", 0))
    try:
        store.verify("p", b"other", data)
    except signatures.SignatureError:
        return
    raise AssertionError("another text is accepted")
