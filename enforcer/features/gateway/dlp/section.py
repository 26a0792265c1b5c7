"""The ``[dlp]`` section."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from enforcer.core.base.text import shorten, suggestion
from enforcer.core.policy.load.table import Source, Table, last, sections

REDACT, BLOCK, AUDIT = MODES = ("redact", "block", "audit")
EMAIL, PHONE, CARD, API_KEYS, PRIVATE_KEYS = PATTERNS = ("email", "phone", "credit_card", "api_keys", "private_keys")
MAX_CUSTOM = 200


class CustomPattern(NamedTuple):
    name: str
    regex: str
    display: str  # what takes a match's place


class Dlp(NamedTuple):
    mode: str
    patterns: tuple[str, ...]
    custom: tuple[CustomPattern, ...] = ()


def read_dlp(sources: Sequence[Source]) -> Dlp | None:
    tables = sections(sources, "dlp", ("mode", "patterns", "custom_patterns"))
    if not tables:
        return None
    named = [name for table in tables for name in table.each("patterns", _built_in)]
    custom = {pattern.name: pattern for table in tables for pattern in _custom_patterns(table)}
    if len(custom) > MAX_CUSTOM:
        raise tables[-1].error("custom_patterns", f"at most {MAX_CUSTOM} are allowed; join some with |")
    patterns = tuple(dict.fromkeys(named)) if any("patterns" in table.data for table in tables) else PATTERNS
    if not patterns and not custom:
        raise tables[-1].error("patterns", "there is nothing to look for; name a pattern, or remove [dlp]")
    return Dlp(last((table.choice("mode", MODES) for table in tables), REDACT), patterns, tuple(custom.values()))


def regex_options() -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True  # only the whole match matters, and groups would need the slower engines
    return options


def _built_in(name: str) -> str:
    if name not in PATTERNS:
        raise ValueError("unknown pattern" + suggestion(name, PATTERNS))
    return name


def _custom_patterns(section: Table) -> list[CustomPattern]:
    found: dict[str, CustomPattern] = {}
    for table in section.tables("custom_patterns")[: MAX_CUSTOM + 1]:
        table.only(CustomPattern._fields)
        name, regex = table.value("name", str), table.value("regex", str)
        if not name or not regex:
            raise table.error("", "each needs a name and a regex")
        if name in found or name in PATTERNS:
            raise table.error("name", f"'{shorten(name)}' is already a pattern's name; choose another")
        if problem := _problem(regex):
            raise table.error("regex", problem)
        display = table.value("display", str)
        found[name] = CustomPattern(name, regex, f"[REDACTED_{name.upper()}]" if display is None else display)
    return list(found.values())


def _problem(regex: str) -> str:
    import re2

    try:
        compiled = re2.compile(regex.encode(), regex_options())
    except re2.error as error:
        detail = shorten(error.args[0].decode(errors="replace"))
        return f"{detail}; the syntax is RE2's, which has no look-around or back-references"
    return "it matches empty text; make it need at least one character" if compiled.search(b"") else ""
