"""Of many exec rules, find the few that could match, in time that does not depend on how many there are.

A rule is filed under index keys, and every request that it matches must show one of them. A rule with no index key is
always tried. The index only saves time: every rule that it yields is still tested in full.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

from enforcer.core.base import paths
from enforcer.core.policy.exec.keys import command_lines, url_hosts
from enforcer.core.policy.exec.regex_literals import required_literals
from enforcer.core.policy.exec.request import ExecRequest, Program
from enforcer.core.policy.exec.rules import Rule
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.match.hosts import patterns_for

_PIECE = 4  # characters
_SEARCHES = 100  # of a text, which take as long as cutting it into pieces
# The letters outside ASCII that re.IGNORECASE takes for ones inside it.
_LOOKALIKES = {0x130: "i", 0x131: "i", 0x17F: "s", 0x212A: "k"}

KeyTexts = Set[str]
Shown = Callable[[ExecRequest, Program, KeyTexts], Iterable[str]]  # the shown keys, and perhaps others
IndexKey = tuple[Shown, str]


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(len(text) - _PIECE + 1)]


def _lines(program: Program) -> list[str]:
    """Return texts that hold every piece of every spelling of the command line, with the arguments only once."""
    rest = " ".join(["", *program.argv[1:]])
    heads = command_lines(program._replace(argv=program.argv[:1]), fail_closed=True)
    return [rest, *(head + rest[: _PIECE - 1] for head in heads)]


def _within(lines: list[str], keys: KeyTexts) -> Iterable[str]:
    if len(keys) <= _SEARCHES:
        return (key for line in lines for key in keys if key in line)
    return (piece for line in lines for piece in _pieces(line))


def _text(request: ExecRequest, program: Program, keys: KeyTexts) -> Iterable[str]:
    return _within(_lines(program), keys)


def _caseless_text(request: ExecRequest, program: Program, keys: KeyTexts) -> Iterable[str]:
    return _within([line.translate(_LOOKALIKES).lower() for line in _lines(program)], keys)


def _directories_and_parts(names: Iterable[str]) -> Iterator[str]:
    for parts in map(paths.parts, names):
        yield from paths.lineage("/" + "/".join(parts))
        yield from parts


def _program_paths(request: ExecRequest, program: Program, keys: KeyTexts) -> Iterable[str]:
    return _directories_and_parts(program.names + program.copies_of)


def _directory(request: ExecRequest, program: Program, keys: KeyTexts) -> Iterable[str]:
    return _directories_and_parts([request.cwd])


def _digests(request: ExecRequest, program: Program, keys: KeyTexts) -> Iterable[str]:
    return request.digests.values()


def _hosts(request: ExecRequest, program: Program, keys: KeyTexts) -> Iterable[str]:
    """Return the host patterns that the URLs match. A URL whose host is in doubt shows every index key."""
    found = set(url_hosts(program.argv))
    return keys if None in found else (host for target in found if target for host in patterns_for(target[0]))


def _of_regex(pattern: re.Pattern[str]) -> list[IndexKey]:
    """Return the index keys from the literal text that lies outside every group, repeat and alternative."""
    pieces = [piece for literal in required_literals(pattern) for piece in _pieces(literal)]
    if pattern.flags & re.IGNORECASE:
        return [(_caseless_text, piece.lower()) for piece in pieces if piece.isascii()]
    return [(_text, piece) for piece in pieces]


def _of_glob(shown: Shown, pattern: Pattern) -> list[IndexKey]:
    return [(shown, text) for text in (pattern.prefix, *filter(frozenset("*?[").isdisjoint, pattern.tail))]


# What one item of a condition requires: a request that matches it shows every key.
_REQUIRED: dict[str, Callable[[Any], list[IndexKey]]] = {
    "path": lambda path: [(_program_paths, path)],
    "path glob": lambda pattern: _of_glob(_program_paths, pattern),
    "digest": lambda digest: [(_digests, digest)],
    "cwd glob": lambda pattern: _of_glob(_directory, pattern),
    "text": lambda text: [(_text, piece) for piece in _pieces(text)],
    "regex": _of_regex,
    "host": lambda pattern: [(_hosts, pattern.host)],
}


def _choices(rule: Rule) -> list[list[list[IndexKey]]]:
    """Return the index keys of each item, for each condition that has keys for all its items."""
    conditions = (
        list(map(_REQUIRED[condition.kind.filed_by], condition.items))
        for condition in rule.conditions
        if not condition.negated and condition.kind.filed_by
    )
    return [items for items in conditions if items and all(items)]


class RuleIndex:
    """A group of exec rules, each filed under its rarest index keys."""

    def __init__(self, rules: Mapping[int, Rule]) -> None:
        choices = {index: _choices(rule) for index, rule in rules.items()}
        uses = Counter(key for choice in choices.values() for items in choice for keys in items for key in keys)
        self._always = [index for index in rules if not choices[index]]
        self._filed: dict[Shown, dict[str, list[int]]] = {}
        for index, conditions in choices.items():
            rarest = ([min(keys, key=uses.__getitem__) for keys in items] for items in conditions)
            for shown, text in min(rarest, key=lambda keys: max(map(uses.__getitem__, keys)), default=()):
                self._filed.setdefault(shown, {}).setdefault(text, []).append(index)

    def possible(self, request: ExecRequest) -> Iterator[int]:
        """Yield the index of every rule that could match a request, perhaps more than once."""
        yield from self._always
        for shown, filed in self._filed.items():
            for program in (request.program, *request.interpreters):
                for text in filed.keys() & set(shown(request, program, filed.keys())):
                    yield from filed[text]
