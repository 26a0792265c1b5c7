"""Read the domains out of a block list, in the forms that people write and publish.

- A domain is listed only by a line that blocks all of it. An exception, or a rule about one path, one kind of request
  or part of a page, lists nothing. Nor does a name that a note only mentions.
- An address, a local name or a single label is never listed, and text that is mostly not a list is an error.
- Every rule that is left out is counted, with the reason.
"""

import re
from collections.abc import Iterator

from enforcer.core.base.text import decode_lines
from enforcer.core.policy.match import hosts
from enforcer.core.policy.match.addresses import parse_address

UNKNOWN = "not understood"
EXCEPTION = "an exception, which belongs in threat_feeds.allowlist"
PARTIAL = "about only part of a site"
ADDRESS = "an address, which belongs in network.denied_hosts"

_LINES_NAMED = 5
_PLAIN_LINE = re.compile(r"(?:0\.0\.0\.0 |127\.0\.0\.1 )?((?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{0,62})\n")
_INVISIBLE = re.compile("[\ufeff\u200b]")
_WHOLE_COMMENT = re.compile(r"[!;]|//|#|\[[^\]]*\]$")
_COMMENT = re.compile(r"\s(?:#|//|;\s|!\s)")
_PAGE_RULE = re.compile(r"[^\s#]+#@?[?$%]{0,2}#\S|[^\s$]+\$@?\$")  # an ad blocker's, which hides an element
_PATH_PARAMETER = re.compile(r"/[;,]\w+=")  # not the next cell of a row
_BULLET = re.compile(r"(?:[-*\u2022]|\d{1,6}[.)])\s+")
_DEFANGED_DOT = re.compile(r"\[\.\]|\(\.\)|\[dot\]")
_WORD = re.compile(r"[^\s,;|\"'`]+")
_NOTE = re.compile(r"\s(?:[(\[]|[-\u2013\u2014]{1,2}\s)|(?<=\w):\s")
_FIELD_END = re.compile(r"[,;|\t]|\s\s")
_LABEL = re.compile(r"[\w-]+")
_NUMBER_OR_DATE = re.compile(r"\d[\d/.:TZ+-]*")
_URL = re.compile(
    r"(?:(?:[a-z*]{1,10}:)?//(?:[^/?#@]*@)?)?(?:\*?\.|\*)?(?P<host>\[[^\]]*\]|[^/?#:^]+)(?::\d{1,5})?(?P<rest>[/?#^].*)?",
    re.IGNORECASE,
)
_WHOLE_SITE = (None, "/", "/*", "^", "/^", "^*")
_ALLOWING = re.compile(
    r"(?<![\w.-])(?:allow\w*|white-?list\w*|except\w*|exempt\w*|unblock\w*|permit\w*|ok|pass|direct|safe|benign|clean"
    r"|legit\w*|trusted|false.positive|(?:not|never|don.t) block\w*|(?:rpz-)?passthru|\w*transparent)(?![\w-]|\.\w)",
    re.IGNORECASE,
)
# An ad blocker's options that leave a rule about the whole host. Any other narrows the rule, or makes it no block.
_WIDE_OPTIONS = {"third-party", "3p", "important", "all", "document", "doc"}
# dnsmasq, Unbound and response policy zones. Their other forms send a name somewhere, and do not block it.
_RESOLVER_RULE = re.compile(
    r"address=/(\S+)/(?:#|0\.0\.0\.0|127\.0\.0\.1|::1?)?|(?:local|server)=/(\S+)/"
    r"|local-zone:\s*\"?([^\s\"]+)\"?\s+(?:always_(?:nxdomain|null|refuse|deny)|refuse|deny|static)"
    r"|(\S+)\s+(?:\d+\s+)?(?:IN\s+)?CNAME\s+\*?\."
)
_BOILERPLATE = ("localhost.localdomain", "localhost4.localdomain4", "localhost6.localdomain6")

_Reading = tuple[list[str], str]  # a line's domains, and why any of the line is left out


class Skipped:
    """The lines of a list that are left out, by reason."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self._first: dict[str, list[int]] = {}

    def add(self, reason: str, line: int) -> None:
        self.counts[reason] = self.counts.get(reason, 0) + 1
        if self.counts[reason] <= _LINES_NAMED:
            self._first.setdefault(reason, []).append(line)

    def __str__(self) -> str:
        """Name the lines by number. A download's own text is never shown."""
        parts = []
        for reason, lines in self._first.items():
            more = f" and {rest:,} more" if (rest := self.counts[reason] - len(lines)) else ""
            parts.append(f"{'lines' if len(lines) > 1 else 'line'} {', '.join(map(str, lines))}{more} ({reason})")
        return "; ".join(parts)


def domains(data: bytes, skipped: Skipped | None = None) -> Iterator[str]:
    """Yield a list's domains. Raises ValueError at the end if most lines made no sense, as in an error page."""
    skipped = skipped or Skipped()
    understood = 0
    for number, line in enumerate(decode_lines(data), 1):
        if plain := _PLAIN_LINE.fullmatch(line):
            names, reason = [plain[1]], ""
        elif rule := _without_comment(line):
            names, reason = _read_rule(rule)
        else:
            continue
        if reason:
            skipped.add(reason, number)
        if reason != UNKNOWN:
            understood += 1
        yield from (name for name in names if name not in _BOILERPLATE)
    if skipped.counts.get(UNKNOWN, 0) > understood:
        raise ValueError(f"it is not a list of domains: {skipped}")


def _without_comment(line: str) -> str:
    line = _INVISIBLE.sub("", line).strip()
    if _WHOLE_COMMENT.match(line.lstrip('"')):
        return ""
    line = _COMMENT.split(line, 1)[0]
    before = line.partition("#")[0]  # after a slash, the mark is part of a URL or of a dnsmasq rule
    if "/" not in before and not _PAGE_RULE.match(line):
        line = before
    return line.strip() if _WORD.search(line) else ""


def _read_rule(rule: str) -> _Reading:
    if bullet := _BULLET.match(rule):
        rule = rule[bullet.end() :]
    rule = _DEFANGED_DOT.sub(".", rule)
    bare = rule.strip("\"'`,; \t")
    if bare.startswith("@@"):
        return [], EXCEPTION
    if _PAGE_RULE.match(bare) or _PATH_PARAMETER.search(bare):
        return [], PARTIAL
    if bare.startswith("|") and not bare[1:2].isspace():
        return _read_filter(bare)
    if resolver := _RESOLVER_RULE.fullmatch(rule):
        return _read_words(resolver[resolver.lastindex or 0].split("/"))
    return _read_entry(rule)


def _read_filter(rule: str) -> _Reading:
    """Read an ad blocker's rule, such as ``||name^$third-party``."""
    pattern, _, listed = _NOTE.split(rule, 1)[0].strip().partition("$")
    names, reason = _read_word(pattern.strip("|"))
    options = set(filter(None, listed.lower().split(",")))
    if not options.isdisjoint(("all", "document", "doc")):
        options.discard("popup")
    if "badfilter" in options:
        return [], EXCEPTION
    one_url = pattern.endswith("/|")
    return ([], PARTIAL) if names and (one_url or not options <= _WIDE_OPTIONS) else (names, reason)


def _read_entry(rule: str) -> _Reading:
    """Read a hosts line, several names, or one name with a note or with the other cells of its row."""
    entry = _NOTE.split(rule, 1)[0]
    if not (words := _WORD.findall(entry)):
        return [], UNKNOWN
    if _is_address(words[0]) and len(words) > 1 and "," not in entry:
        # A hosts file also has single labels, and one bad name does not unlist the rest.
        return _read_words([word for word in words[1:] if not (_LABEL.fullmatch(word) or _is_local(word))])
    names, reason = _read_words(words)
    if names and _ALLOWING.search(rule):
        return [], EXCEPTION
    if reason == UNKNOWN:
        return _read_row(entry)
    return ([], reason) if reason == PARTIAL else (names, reason)


def _read_row(row: str) -> _Reading:
    """Read a name that is followed by other cells, or by one word. Only numbers and dates may come before it."""
    cells = [words for cell in _FIELD_END.split(row) if (words := _WORD.findall(cell))]
    while len(cells) > 1 and all(map(_NUMBER_OR_DATE.fullmatch, cells[0])):
        del cells[0]
    if len(cells[0]) > 2:  # a sentence
        return [], UNKNOWN
    first, *rest = (word for cell in cells for word in cell)
    names, reason = _read_word(first)
    if names and any(_read_word(word)[0] for word in rest):  # a second entry, or the site that this one imitates
        return names, UNKNOWN
    return names, reason


def _read_words(words: list[str]) -> _Reading:
    readings = list(map(_read_word, words))
    reasons = {reason for _, reason in readings}
    names = [name for found, _ in readings for name in found]
    if names:
        reasons.discard(ADDRESS)
    return names, next((reason for reason in (UNKNOWN, PARTIAL, ADDRESS) if reason in reasons), "")


def _read_word(word: str) -> _Reading:
    """Read a name or a URL. A stray word must not deny a whole top-level domain."""
    if _is_address(word.partition("/")[0]):
        return [], ADDRESS
    if not (url := _URL.fullmatch(word)):
        return [], UNKNOWN
    try:
        name = hosts.normalise(url["host"])
    except ValueError:
        return [], UNKNOWN
    if _is_address(name) and not url["host"].isdigit():
        return [], ADDRESS
    if "." not in name or parse_address(name) is not None or hosts.is_local(name):
        return [], UNKNOWN
    return ([name], "") if url["rest"] in _WHOLE_SITE else ([], PARTIAL)


def _is_local(word: str) -> bool:
    return _is_address(word) or hosts.is_local(word.lower())


def _is_address(word: str) -> bool:
    """Whether a word is an IP address. A bare number is more likely an HTTP status."""
    return not word.isdigit() and parse_address(word.partition("%")[0]) is not None
