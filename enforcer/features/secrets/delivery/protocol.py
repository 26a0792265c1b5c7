"""How a receiver fetches a secret: lines of ASCII on a Unix stream socket.

    receiver: fetch 1 NAME NONCE
    broker:   challenge WORD
    receiver: WORD
    broker:   ok LENGTH, then that many bytes

In place of either of its lines the broker may say ``denied REASON``. Without the challenge, any process could send
the request, leave the socket with an accomplice, and exec the receiver before the broker had looked.
"""

from collections.abc import Mapping

from enforcer.core.base.errors import EnforcerError
from enforcer.core.startup.light import socket as _socket

SOCKET_VARIABLE, NONCE_VARIABLE = "ENFORCER_SECRET_SOCKET", "ENFORCER_SECRET_NONCE"
CLIENT_VARIABLE = "ENFORCER_SECRET_CLIENT"
FETCH, VERSION, CHALLENGE, OK, DENIED = "fetch", "1", "challenge", "ok", "denied"
MAX_LINE = 512
_SECONDS = 60


class FetchError(EnforcerError):
    status = 1


def fetch(name: str, environment: Mapping[str, str]) -> bytes:
    address, nonce = environment.get(SOCKET_VARIABLE, ""), environment.get(NONCE_VARIABLE, "")
    if not address.startswith("@") or not nonce:
        raise FetchError(
            f"cannot fetch {name}: {SOCKET_VARIABLE} or {NONCE_VARIABLE} is not set; this works only inside "
            'a run that has a [[secret]] with deliver = "once" or "child"'
        )
    line = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        line.settimeout(_SECONDS)
        line.connect("\0" + address[1:])
        line.sendall(f"{FETCH} {VERSION} {name} {nonce}\n".encode(errors="replace"))
        with open(line.fileno(), "rb", buffering=0, closefd=False) as answers:
            line.settimeout(None)  # the broker ends an exchange that takes too long
            line.sendall(_expect(CHALLENGE, answers.readline(), name).encode() + b"\n")
            length, value = _expect(OK, answers.readline(), name), answers.readall()
    except OSError as error:
        raise FetchError(f"cannot fetch {name}: the broker cannot be reached: {error.strerror or error}") from None
    finally:
        line.close()
    if length != str(len(value)):
        raise FetchError(f"cannot fetch {name}: the answer was cut short")
    return value


def _expect(wanted: str, line: bytes, name: str) -> str:
    word, _, rest = line.decode(errors="replace").rstrip("\n").partition(" ")
    if word != wanted:
        raise FetchError(f"cannot fetch {name}: {rest if word == DENIED else 'the broker hung up'}")
    return rest
