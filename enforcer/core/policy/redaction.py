"""What a secret looks like: used to drop variables, and to keep secrets out of the audit log.

Redaction goes by known values and by shapes, so a secret of another shape, or a value shorter than ``SHORTEST_SECRET``,
can pass. No shape has nested repetition, so hostile text cannot make matching slow.
"""

from collections.abc import Mapping

REDACTED = "<redacted>"
SHORTEST_SECRET = 8  # anything shorter turns up in ordinary text

_NAME_FRAGMENTS = ("SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "AUTHTOKEN", "ACCESSKEY")
_NAME_WORDS = frozenset(("TOKEN", "KEY", "PASS", "PWD", "AUTH", "PAT", "DSN", "COOKIE", "JWT", "WEBHOOK", "BEARER"))
_NAME_ENDINGS = ("TOKEN", "PRIVATEKEY")

# Each shape starts at a fixed marker and has no nested repetition, so hostile text cannot make it slow.
# The markers also spare ordinary text the cost of compiling anything.
_TOKEN_PREFIXES: tuple[str, ...] = (
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
)
_TOKEN_PREFIXES += ("npm_", "pypi-", "hf_")
_LABELS = ("password", "passwd", "secret", "token", "api_key", "api-key", "apikey", "access_key")
_SHAPES = (
    (_TOKEN_PREFIXES, rf"()\b(?:{'|'.join(_TOKEN_PREFIXES)})(?=[\w-]{{0,24}}\d)[\w-]{{20,}}"),
    (("akia", "asia", "aiza", "eyj"), r"()\b(?:A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,512}\.eyJ[\w.-]+)"),
    (("://",), r"(://[^\s\0/:@]{0,256}:)[^\s\0/@]{1,1024}(?=@)"),
    (("private key-----",), r"(PRIVATE KEY-----\s)[\w+/=\s]{32,}"),
)
_LABELLED = (
    (("authorization:",), r"(?i)(authorization: ?(?:(?:bearer|basic|token) )?)[\w.~+/=-]{8,}"),
    (_LABELS, rf"(?i)((?:{'|'.join(_LABELS)})(?:=|: )['\"]?)[\w.~+/=@%!*#^-]{{6,}}"),
)
_SECRET_FLAGS = frozenset(f"--{label}" for label in _LABELS)


def looks_secret(name: str, value: str) -> bool:
    upper = name.upper()
    if upper == "PWD" or upper.startswith("GIT_CONFIG_KEY_"):
        return False
    if upper.endswith(_NAME_ENDINGS) or not _NAME_WORDS.isdisjoint(upper.split("_")):
        return True
    if any(fragment in upper for fragment in _NAME_FRAGMENTS):
        return True
    return _blank(value, _SHAPES) != value


def _blank(text: str, shapes: tuple[tuple[tuple[str, ...], str], ...]) -> str:
    lower = text.lower()
    for markers, shape in shapes:
        for marker in markers:
            if marker in lower:
                import re

                text = re.sub(shape, rf"\1{REDACTED}", text)
                break
    return text


class Redactor:
    """A filter that blanks the values of an environment's secret variables, and text in the shape of a credential."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        values = {value for name, value in environment.items() if looks_secret(name, value)}
        # A variable such as SSH_AUTH_SOCK holds the path to a secret, and the path is worth logging.
        secrets = [value for value in values if len(value) >= SHORTEST_SECRET and not _is_path(value)]
        self._values = sorted(secrets, key=len, reverse=True)

    def add(self, value: str) -> None:
        """Blank a secret that came from elsewhere than the environment, and each long line of it."""
        lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= 4 * SHORTEST_SECRET]
        secrets = [secret for secret in (value, value.strip(), *lines) if len(secret) >= SHORTEST_SECRET]
        self._values = sorted({*self._values, *secrets}, key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._values:
            if value in text:
                text = text.replace(value, REDACTED)
        return _blank(text, _SHAPES + _LABELLED)

    def argv(self, argv: list[str]) -> list[str]:
        joined = "\0".join(argv)  # no argument holds a NUL, and no shape crosses one
        cleaned = self.text(joined)
        if cleaned == joined and _SECRET_FLAGS.isdisjoint(argv):
            return argv
        words = cleaned.split("\0")
        return [
            REDACTED if before in _SECRET_FLAGS else word for before, word in zip(["", *words], words, strict=False)
        ]


def _is_path(value: str) -> bool:
    return value.startswith(("/home/", "/root/", "/run/", "/tmp/", "/var/", "/etc/", "/usr/"))
