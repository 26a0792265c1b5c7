"""Find a credential that was left in a git config. Neither the credential nor any text around it is ever returned."""

import re
from collections.abc import Iterable

from enforcer.core.policy.redaction import looks_secret

_USER_INFO = re.compile(r"https?://([^/@\s]+)@", re.IGNORECASE)
_SECRET_HEADER = re.compile(r"(?=[\w-]++\s*+:)[\w-]*(auth|token|cookie|key)", re.IGNORECASE)
_BARE_TOKEN = re.compile(r"(?=.*\d)[A-Za-z0-9]{32,}")


def token_notices(config: str, settings: Iterable[tuple[str, str, str]]) -> list[str]:
    places = []
    for section, name, value in settings:
        if name == "extraheader" and _SECRET_HEADER.match(value):
            places.append("an extraheader; with actions/checkout, set persist-credentials: false")
        elif any(_is_login(found[1]) for found in _USER_INFO.finditer(f"{section} {value}")):
            places.append("a URL; take it out, and use a credential helper")
    return [f"the sandbox can read a credential in {config}, in {place}" for place in dict.fromkeys(places)]


def _is_login(user_info: str) -> bool:
    """Whether a URL's user info holds a password, or a token in the user's place."""
    user, _, password = user_info.partition(":")
    return bool(password or _BARE_TOKEN.fullmatch(user)) or looks_secret("", user)
