"""The built-in DLP patterns. RE2 finds candidates, and a check of their surroundings spares what is only code."""

import re
from collections.abc import Callable
from typing import NamedTuple

from enforcer.features.gateway.dlp.section import API_KEYS, CARD, EMAIL, PHONE, PRIVATE_KEYS

Span = tuple[int, int]


class DlpPattern(NamedTuple):
    """A regular expression, its replacement, and a check of each candidate."""

    regex: str
    display: str
    confirm: Callable[[bytes, int, int], Span | None]  # what to replace, given the text and a candidate in it


# In source code and logs a line often starts after a spelled-out \n, which is no word boundary.
_START = r"(?:\\[nrt]|\b)"

_ROLES = (b"git", b"hg", b"noreply", b"no-reply")  # nobody's address; agents' own prompts hold the last two
_DOMAINS = frozenset(
    b"com org net edu gov mil int info biz name pro app dev xyz online site tech store shop blog cloud email agency "
    b"digital studio design media news live life world club company group team systems solutions services consulting "
    b"law bank health academy university museum travel aero coop mobi asia berlin london nyc tokyo social space "
    b"website work zone global ventures capital finance corp internal example test".split()
)
_EXTENSIONS = frozenset(b"js ts py sh md rs rb so gz xz go cs hs db mk".split())  # as likely a file as a country
_VERSION = re.compile(rb"v?\d+\.\d")
_IN_URL = re.compile(rb"://[^\s/?@\"',;<>]*\Z")
_REMOTE_OR_CALL = re.compile(rb":(?:[/~]|[\w.-]{1,100}(?:/|\.git))|\(")
_LONGER_BEFORE = re.compile(rb"(?:[0-9A-Fa-f]-|[0-9]\.)\Z")
_LONGER_AFTER = re.compile(rb"[-.][0-9]")
_OPERAND = re.compile(rb"(?<!\\)[\w)\]]\Z")
_ISSUERS = re.compile(
    rb"(?:4\d{3}|5[1-5]\d\d|2(?:22[1-9]|2[3-9]\d|[3-6]\d\d|7[01]\d|720)|6011|6[245]\d\d|35[2-8]\d)\d{12}"
    rb"|3[47]\d{13}|3(?:0[0-5]|[68]\d)\d{11}"
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
# Between a key's lines there may be headers, quotes, indentation or line numbers. Every gap is bounded.
_KEY_BODY = re.compile(
    rb"(?s).{0,160}?[A-Za-z0-9+/]{40,}={0,2}(?:.{1,32}?[A-Za-z0-9+/]{40,}={0,2})*"
    rb"(?:.{0,128}?-----END [A-Z0-9 ]{0,40}-----)?"
)
_KEYS = (
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"gh[pousr]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{20,}",
    r"A[KS]IA[A-Z0-9]{16}\b",
    r"AIza[\w-]{35,}",
    r"ya29\.[\w-]{30,}",
    r"(?:npm|hf|gsk)_[A-Za-z0-9]{30,}",
    r"xai-[A-Za-z0-9]{40,}",
    r"pypi-AgE[\w-]{40,}",
    r"hv[sb]\.[\w-]{24,}",
    r"SG\.[\w-]{22}\.[\w-]{43}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
)
_WORDS = re.compile(rb"sk(?:-[a-z]{1,15})+")  # a class name or a slug
_PHONES = (
    r"\+1[2-9]\d{9}",
    r"\+[2-9]\d{9,12}",
    r"\+[1-9]\d{0,2}[ -]?\(\d{1,4}\)[ -]?\d{2,8}(?:[ -]\d{2,8}){0,3}",
    r"\+[1-9]\d{0,2}[ -]\d{1,10}(?:[ -]\d{2,8}){0,4}",
    r"\([2-9]\d\d\) ?\d{3}[-. ]\d{4}",
    _START + r"(?:(?:1-)?[2-9]\d\d-\d{3}-\d{4}|[2-9]\d\d\.\d{3}\.\d{4})",
)
_DATE = re.compile(rb"\d{4}-[01]\d-[0-3]\d")


def _past_escape(text: bytes, start: int) -> int:
    return start + 2 if text[start] == ord("\\") else start


def _email(text: bytes, start: int, end: int) -> Span | None:
    start = _past_escape(text, start)
    local, _, domain = text[start:end].lower().partition(b"@")
    ending = domain.rpartition(b".")[2]
    if not local or local in _ROLES or not (ending in _DOMAINS or (len(ending) == 2 and ending not in _EXTENSIONS)):
        return None
    is_code = (
        _VERSION.match(domain) or _IN_URL.search(text, max(0, start - 100), start) or _REMOTE_OR_CALL.match(text, end)
    )
    return None if is_code else (start, end)


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    """Whether a number is whole, and not the middle of a decimal, a version or a UUID."""
    return not (_LONGER_BEFORE.search(text, max(0, start - 2), start) or _LONGER_AFTER.match(text, end))


def _phone(text: bytes, start: int, end: int) -> Span | None:
    start = _past_escape(text, start)
    number = text[start:end]
    if not 10 <= len(number.translate(None, b"+-.() ")) <= 15 or _DATE.search(number):
        return None
    if number[0] in b"+(" and _OPERAND.search(text, max(0, start - 1), start):
        return None
    return (start, end) if _stands_alone(text, start, end) else None


def _card(text: bytes, start: int, end: int) -> Span | None:
    start = _past_escape(text, start)
    digits = text[start:end].translate(None, b" -")
    luhn = sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)
    return (start, end) if luhn % 10 == 0 and _ISSUERS.fullmatch(digits) and _stands_alone(text, start, end) else None


def _api_key(text: bytes, start: int, end: int) -> Span | None:
    start = _past_escape(text, start)
    return None if _WORDS.fullmatch(text, start, end) else (start, end)


def _private_key(text: bytes, start: int, end: int) -> Span | None:
    """Return the span of a header and its key. A header with no key after it is a program that handles keys."""
    body = _KEY_BODY.match(text, end)
    return (start, body.end()) if body else None


BUILT_IN_PATTERNS = {
    EMAIL: DlpPattern(r"(?:\\[nrt]|\w)[\w.%+-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b", "[REDACTED_EMAIL]", _email),
    PHONE: DlpPattern(rf"(?:{'|'.join(_PHONES)})\b", "[REDACTED_PHONE]", _phone),
    CARD: DlpPattern(
        _START + r"(?:[2-6]\d{13,15}|[2-6]\d{3}(?:(?: \d{4}){3}|(?:-\d{4}){3})|3\d{3}[ -]\d{6}[ -]\d{4,5})\b",
        "[REDACTED_CREDIT_CARD]",
        _card,
    ),
    API_KEYS: DlpPattern(f"{_START}(?:{'|'.join(_KEYS)})", "[REDACTED_API_KEY]", _api_key),
    PRIVATE_KEYS: DlpPattern(
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----", "[REDACTED_PRIVATE_KEY]", _private_key
    ),
}
