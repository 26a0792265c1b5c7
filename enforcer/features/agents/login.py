"""A login, as the few fields that make it up.

- Only the fields that a ``Login`` names are extracted from a project's directory, and only as plain values of bounded
  size.
- If any token holds a character that a shell or a settings file would expand, there is no login.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from enforcer.features.agents import settings_files
from enforcer.features.agents.settings_files import Document

Fields = dict[str, object]  # by "file:key.key"

_NAME = re.compile(r"\w{1,64}", re.ASCII)
_TOKEN = re.compile(r"[\w.~+/=:;,|@-]{1,16384}", re.ASCII)  # nothing that a shell or a settings file would expand
_MAX_TEXT, _MAX_ITEMS = 2048, 64
_WITHHELD = "withheld-by-enforcer"  # Codex cannot read a login that lacks the field


class Login(NamedTuple):
    """The fields of an agent's files that make up one kind of login."""

    name: str
    secrets: tuple[str, ...]  # with any of these there is a login; a renewal may change them
    renewed: tuple[str, ...] = ()  # as it may these
    account: tuple[str, ...] = ()  # if one of these changes, it is another login
    details: tuple[str, ...] = ()  # the last key may be *
    rotating: str = ""  # the secret that works only once, so that whoever uses it takes the login over

    @property
    def files(self) -> list[str]:
        """The files that hold the login. The file with the tokens comes first."""
        fields = (*self.secrets, *self.renewed, *self.account, *self.details)
        return list(dict.fromkeys(address(field)[0] for field in fields))

    def extract(self, read: Callable[[str], Document]) -> Fields:
        """Return the login's valid fields, or nothing if nobody is logged in."""
        found = {file: read(file) for file in self.files}
        patterns = (*self.secrets, *self.renewed, *self.account, *self.details)
        fields = {
            field: value for pattern in patterns for field, value in _matches(pattern, found) if value is not None
        }
        if not any(isinstance(fields.get(field), str) for field in self.secrets):
            return {}
        if not all(map(_is_token, self.tokens(fields).values())):
            return {}
        return {field: value for field, value in fields.items() if _is_token(value) or _is_plain(value)}

    def tokens(self, fields: Fields) -> Fields:
        return {field: fields[field] for field in (*self.secrets, *self.renewed) if field in fields}

    def withhold(self, fields: Fields) -> Fields:
        """Return the fields with a placeholder for the rotating secret."""
        return fields | {self.rotating: _WITHHELD} if self.rotating in fields else fields

    def is_withheld(self, fields: Fields) -> bool:
        return fields.get(self.rotating) == _WITHHELD

    def renews(self, old: Fields, new: Fields) -> bool:
        """Whether ``new`` renews ``old``: the same account and kinds of token, of a login that can expire."""
        return (
            any(field in old for field in self.renewed)
            and all(type(old.get(field)) is type(new.get(field)) for field in self.secrets)
            and all(old[field] == new.get(field) for field in self.account if field in old)
        )


def address(field: str) -> tuple[str, list[str]]:
    """Split "file:key.key" into the file and the keys."""
    file, _, keys = field.partition(":")
    return file, keys.split(".")


def _matches(pattern: str, found: Mapping[str, Document]) -> Iterator[tuple[str, object]]:
    file, (*above, last) = address(pattern)
    table = settings_files.table(found[file], *above)
    for key in list(filter(_NAME.fullmatch, table))[:_MAX_ITEMS] if last == "*" else [last]:
        if key in table:
            yield pattern.removesuffix(last) + key, table[key]


def _is_token(value: object) -> bool:
    return bool(_TOKEN.fullmatch(value)) if isinstance(value, str) else _is_number(value)


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and abs(value) < 2**63


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return len(value) <= _MAX_ITEMS and all(isinstance(item, str) and _is_plain(item) for item in value)
    return value.isprintable() and len(value) <= _MAX_TEXT if isinstance(value, str) else _is_number(value)
