"""A run's certificate authority, and the certificates that it issues.

This module writes no file. The authority's key leaves it only through ``secret``, each server certificate has a key of
its own, and no issued certificate can sign another.
"""

import contextlib
import datetime
import ipaddress
import warnings
from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from enforcer.core.policy.match.addresses import parse_address

_PEM = serialization.Encoding.PEM
_LIFETIME = datetime.timedelta(days=365)  # the key is gone when the run ends
_SKEW = datetime.timedelta(days=1)
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Authority:
    """A certificate authority for one run, with which the proxy ends TLS."""

    def __init__(self, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
        self._key = key
        self._certificate = certificate

    @classmethod
    def create(cls) -> "Authority":
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"enforcer run {x509.random_serial_number() >> 96:x}")
        builder = _builder(name, name, key).add_extension(x509.BasicConstraints(True, 0), critical=True)
        return cls(key, builder.add_extension(_SIGNS_CERTIFICATES, critical=True).sign(key, hashes.SHA256()))

    @classmethod
    def load(cls, secret: bytes) -> "Authority":
        key = serialization.load_pem_private_key(secret, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(key, x509.load_pem_x509_certificate(secret))

    @property
    def certificate(self) -> bytes:
        return self._certificate.public_bytes(_PEM)

    @property
    def secret(self) -> bytes:
        """The key and the certificate, for ``load``."""
        return _private(self._key) + self.certificate

    def issue(self, host: str) -> bytes:
        """Return a new key and a server certificate for a host, in PEM."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.DNSName(host) if parse_address(host) is None else x509.IPAddress(ipaddress.ip_address(host))
        builder = _builder(_name(host[:64]), self._certificate.subject, key)
        for extension in (
            x509.SubjectAlternativeName([name]),
            x509.BasicConstraints(False, None),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=False)
        return _private(key) + builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def java_store(certificates: Iterable[bytes]) -> bytes:
    """Return a PKCS#12 trust store for Java that needs no password."""
    entries: list[pkcs12.PKCS12Certificate] = []
    with warnings.catch_warnings(action="ignore"):  # about the serial numbers of old roots
        for text in certificates:
            with contextlib.suppress(ValueError):
                entries.append(pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(text), b"%d" % len(entries)))
        return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _builder(subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - _SKEW, now + _LIFETIME
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _private(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
