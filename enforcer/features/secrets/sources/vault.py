"""Read one field from the key/value engine, version 1 or 2, of Vault or OpenBao. This runs in a child process.

- The token is sent only over verified TLS or to the loopback, and no redirect is followed.
"""

import http.client
import ipaddress
import json
import os
import ssl
from typing import Any
from urllib.parse import quote, urlsplit

from enforcer.core.base.text import decode_text
from enforcer.features.secrets.references import SecretRef
from enforcer.features.secrets.sources.provenance import SecretError

_MAX_RESPONSE = 4 << 20


def read_field(ref: SecretRef) -> bytes:
    server = _Server()
    path, versioned = _locate(server, ref.location)
    status, entry = server.get(path)
    if status != 200:
        problems = {
            403: "Vault refused the token; log in again, or grant it read access there",
            404: "Vault has nothing there",
            503: "Vault is sealed or unavailable",
        }
        moved = "Vault redirects, and the token does not follow; set VAULT_ADDR to the active server"
        raise SecretError(problems.get(status, moved if status // 100 == 3 else f"Vault answered with status {status}"))
    fields = _table(_table(entry, "data"), "data") if versioned else _table(entry, "data")
    if ref.field not in fields:
        raise SecretError(f"the entry has no such field; it has: {', '.join(sorted(fields)[:20]) or 'none'}")
    if type(value := fields[ref.field]) not in (str, int):
        raise SecretError("the field is not text")
    return str(value).encode()


def _locate(server: "_Server", location: str) -> tuple[str, bool]:
    """Return the path to read, and whether its engine is of version 2. Any token that may read there may ask."""
    status, answer = server.get(f"sys/internal/ui/mounts/{location}")
    engine = _table(answer, "data")
    if status == 200 and _table(engine, "options").get("version") != "2":
        return location, False
    mount = str(engine.get("path", ""))
    if not (mount and location.startswith(mount)):
        mount = location.partition("/")[0] + "/"
    path = f"{mount}data/{location.removeprefix(mount)}"
    if status != 200 and server.get(path)[0] != 200 and server.get(location)[0] == 200:
        return location, False
    return path, True


def _table(document: Any, key: str) -> dict[str, Any]:
    found = document.get(key) if isinstance(document, dict) else None
    return found if isinstance(found, dict) else {}


def _setting(name: str) -> str:
    return (os.environ.get(f"VAULT_{name}") or os.environ.get(f"BAO_{name}") or "").strip()


class _Server:
    """The Vault server that the environment names, and the token for it."""

    def __init__(self) -> None:
        try:
            self._url = urlsplit(_setting("ADDR"))
            self._host, self._port = self._url.hostname or "", self._url.port
        except ValueError:
            self._host = ""
        if not self._host or self._url.scheme not in ("http", "https"):
            raise SecretError("set VAULT_ADDR to the server's address, such as https://vault.example.com:8200")
        if self._url.scheme == "http" and not _is_loopback(self._host):
            raise SecretError("VAULT_ADDR must use https, or the token would cross the network in the clear")
        self._headers = {"X-Vault-Token": _token(), "X-Vault-Request": "true"}
        if namespace := _setting("NAMESPACE"):
            self._headers["X-Vault-Namespace"] = namespace

    def get(self, path: str) -> tuple[int, Any]:
        try:
            connection = self._connect()
            connection.request("GET", f"{self._url.path.rstrip('/')}/v1/{quote(path)}", headers=self._headers)
            with connection.getresponse() as response:
                return response.status, json.loads(response.read(_MAX_RESPONSE)) if response.status == 200 else None
        except ssl.SSLCertVerificationError as error:
            problem = f"Vault's certificate is not trusted ({error.verify_message}); VAULT_CACERT names its authority"
        except OSError as error:
            problem = f"cannot reach Vault at {self._host}: {error.strerror or type(error).__name__}"
        except (ValueError, http.client.HTTPException):
            problem = f"{self._host} does not answer as Vault does; check VAULT_ADDR"
        raise SecretError(problem)

    def _connect(self) -> http.client.HTTPConnection:
        if self._url.scheme == "http":
            return http.client.HTTPConnection(self._host, self._port)
        try:
            context = ssl.create_default_context(cafile=_setting("CACERT") or None, capath=_setting("CAPATH") or None)
            if certificate := _setting("CLIENT_CERT"):
                context.load_cert_chain(certificate, _setting("CLIENT_KEY") or None)
        except OSError:
            raise SecretError("VAULT_CACERT, VAULT_CLIENT_CERT or VAULT_CLIENT_KEY is not a PEM file") from None
        return http.client.HTTPSConnection(self._host, self._port, context=context)


def _token() -> str:
    if token := _setting("TOKEN"):
        return token
    try:
        with open(os.path.expanduser("~/.vault-token"), "rb") as file:
            return decode_text(file.read(4096)).strip()
    except OSError:
        raise SecretError("there is no token; set VAULT_TOKEN, or run `vault login`") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
