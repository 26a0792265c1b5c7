"""Where the distributions keep the certificate authorities that the machine trusts."""

import os

_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)


def system_bundle() -> str:
    """Return the path of this machine's bundle, or "" if it has none."""
    return next(filter(os.path.exists, _BUNDLES), "")
