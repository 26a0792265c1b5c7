"""The profiles' searches that decide by a file's content, and the names under which they look.

Only the scan gets those names. So a run can make such a file, and git can check one out.
"""

from collections.abc import Sequence

from enforcer.core.policy.match.globs import ANY_DEPTH, Pattern
from enforcer.core.policy.table import BUILT_IN

PRIVATE_KEY, ENV_FILE = "**/<private-key>", "**/<env-file>"

_KEY_ENDINGS = (
    *("key", ".pem", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".der", ".asc", "_rsa", "_ed25519"),
    *("key.json", "account.json", "key~", ".pem~", "key.bak", ".pem.bak", "key.old", ".pem.old"),
)
_ENV_ENDINGS = (
    *(".env", ".env~", ".env#", ".env.save", ".env.swp", ".env.swo"),
    *("env.bak", "env.old", "env.orig"),
)
# For each search, how a name may start and how it may end.
_NAMES = {ENV_FILE: ((".env-", ".env_"), _ENV_ENDINGS), PRIVATE_KEY: (("id_",), _KEY_ENDINGS)}


def is_by_content(pattern: Pattern) -> bool:
    return pattern.text in _NAMES and pattern.rank == BUILT_IN


def search_for(path: str) -> str:
    """Return the search that looks at a file of this name, or ""."""
    name = path.rpartition("/")[2]
    return next((text for text, (starts, ends) in _NAMES.items() if name.startswith(starts) or name.endswith(ends)), "")


def with_names(patterns: Sequence[Pattern]) -> Sequence[Pattern]:
    """Return the patterns, and each such search's names. They come last, so any other match is preferred."""
    named = list(patterns)
    for search in filter(is_by_content, patterns):
        starts, ends = _NAMES[search.text]
        names = (*(f"{start}*" for start in starts), *(f"*{end}" for end in ends))
        named += [search._replace(tail=(ANY_DEPTH, name)) for name in names]
    return named
