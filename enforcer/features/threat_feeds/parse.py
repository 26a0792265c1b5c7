"""Read the domains out of a hosts file or a domain list, as people publish them.

- An address, a local name or a single label is never listed, and text that is mostly not a list is an error.
"""

import re
from collections.abc import Iterator

from enforcer.core.base.text import decode_lines
from enforcer.core.policy.match import hosts
from enforcer.core.policy.match.addresses import parse_address

_PLAIN_LINE = re.compile(r"(?:0\.0\.0\.0 |127\.0\.0\.1 )?((?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{0,62})\n")
_COMMENT = re.compile(r"#|^\s*[!;\[]|(?:^|\s)//|\s;\s")
_WORD = re.compile(r"[^\s,;\"'\ufeff\u200b]+")
_LABEL = re.compile(r"[\w-]+")
_BOILERPLATE = ("localhost.localdomain", "localhost4.localdomain4", "localhost6.localdomain6")


def domains(data: bytes) -> Iterator[str]:
    """Yield a list's domains. Raises ValueError at the end if most lines made no sense, as in an error page."""
    understood = strange = 0
    for line in decode_lines(data):
        if plain := _PLAIN_LINE.fullmatch(line):
            understood += 1
            yield from {plain[1]}.difference(_BOILERPLATE)
        elif words := _WORD.findall(_COMMENT.split(line, 1)[0]):
            names = list(filter(None, map(_domain, words)))
            if _is_entry(words):
                understood += 1
            else:
                strange += 1
                if not _is_address(words[0]):  # one bad name in a hosts line does not unlist the rest
                    names = []
            yield from (name for name in names if name not in _BOILERPLATE)
    if strange > understood:
        raise ValueError("it is not a list of domains")


def _is_entry(words: list[str]) -> bool:
    """Whether every word is a domain or an address. After an address, as in a hosts file, one label will do."""
    labelled = _is_address(words[0])
    return all(_domain(word) or _is_address(word) or (labelled and _LABEL.fullmatch(word)) for word in words)


def _is_address(word: str) -> bool:
    """Whether a word is an IP address. A bare number is more likely an HTTP status."""
    return not word.isdigit() and parse_address(word.partition("%")[0]) is not None


def _domain(word: str) -> str:
    """Return a word's domain, or nothing for an address or a single label.

    A stray word must not deny a whole top-level domain.
    """
    try:
        name = hosts.normalise(word.removeprefix("||").removesuffix("^").removeprefix("*").removeprefix("."))
    except ValueError:
        return ""
    return name if "." in name and parse_address(name) is None and not hosts.is_local(name) else ""
