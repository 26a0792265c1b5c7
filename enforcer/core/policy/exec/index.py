"""Of many exec rules, find the few that could match, in time that does not depend on how many there are.

A rule is filed under clues, one of which every request that it matches must show. A rule with none is always tried.
The sieve only saves time: what passes it is still tested in full.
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

Clues = Set[str]
Shown = Callable[[ExecRequest, Program, Clues], Iterable[str]]  # those of the clues that are shown, and perhaps others
Clue = tuple[Shown, str]


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(len(text) - _PIECE + 1)]


def _lines(program: Program) -> list[str]:
    """Between them they hold every piece of every spelling of the command line, and the arguments only once."""
    rest = " ".join(["", *program.argv[1:]])
    heads = command_lines(program._replace(argv=program.argv[:1]), fail_closed=True)
    return [rest, *(head + rest[: _PIECE - 1] for head in heads)]


def _within(lines: list[str], clues: Clues) -> Iterable[str]:
    if len(clues) <= _SEARCHES:
        return (clue for line in lines for clue in clues if clue in line)
    return (piece for line in lines for piece in _pieces(line))


def _text(request: ExecRequest, program: Program, clues: Clues) -> Iterable[str]:
    return _within(_lines(program), clues)


def _caseless_text(request: ExecRequest, program: Program, clues: Clues) -> Iterable[str]:
    return _within([line.translate(_LOOKALIKES).lower() for line in _lines(program)], clues)


def _directories_and_parts(names: Iterable[str]) -> Iterator[str]:
    for parts in map(paths.parts, names):
        yield from paths.lineage("/" + "/".join(parts))
        yield from parts


def _places(request: ExecRequest, program: Program, clues: Clues) -> Iterable[str]:
    return _directories_and_parts(program.names + program.copies_of)


def _directory(request: ExecRequest, program: Program, clues: Clues) -> Iterable[str]:
    return _directories_and_parts([request.cwd])


def _digests(request: ExecRequest, program: Program, clues: Clues) -> Iterable[str]:
    return request.digests.values()


def _hosts(request: ExecRequest, program: Program, clues: Clues) -> Iterable[str]:
    """A URL whose host is in doubt could be any."""
    found = set(url_hosts(program.argv))
    return clues if None in found else (host for target in found if target for host in patterns_for(target[0]))


def _of_regex(pattern: re.Pattern[str]) -> list[Clue]:
    """From the literal text that lies outside every group, repeat and alternative."""
    pieces = [piece for literal in required_literals(pattern) for piece in _pieces(literal)]
    if pattern.flags & re.IGNORECASE:
        return [(_caseless_text, piece.lower()) for piece in pieces if piece.isascii()]
    return [(_text, piece) for piece in pieces]


def _of_glob(shown: Shown, pattern: Pattern) -> list[Clue]:
    return [(shown, text) for text in (pattern.prefix, *filter(frozenset("*?[").isdisjoint, pattern.tail))]


# What one item of a condition requires: a request that matches it shows every one.
_REQUIRED: dict[str, Callable[[Any], list[Clue]]] = {
    "path": lambda path: [(_places, path)],
    "path glob": lambda pattern: _of_glob(_places, pattern),
    "digest": lambda digest: [(_digests, digest)],
    "cwd glob": lambda pattern: _of_glob(_directory, pattern),
    "text": lambda text: [(_text, piece) for piece in _pieces(text)],
    "regex": _of_regex,
    "host": lambda pattern: [(_hosts, pattern.host)],
}


def _choices(rule: Rule) -> list[list[list[Clue]]]:
    """For each condition that gives clues, those of each item."""
    conditions = (
        list(map(_REQUIRED[condition.kind.filed_by], condition.items))
        for condition in rule.conditions
        if not condition.negated and condition.kind.filed_by
    )
    return [items for items in conditions if items and all(items)]


class RuleIndex:
    def __init__(self, rules: Mapping[int, Rule]) -> None:
        choices = {index: _choices(rule) for index, rule in rules.items()}
        uses = Counter(clue for choice in choices.values() for items in choice for clues in items for clue in clues)
        self._always = [index for index in rules if not choices[index]]
        self._filed: dict[Shown, dict[str, list[int]]] = {}
        for index, conditions in choices.items():
            rarest = ([min(clues, key=uses.__getitem__) for clues in items] for items in conditions)
            for shown, text in min(rarest, key=lambda clues: max(map(uses.__getitem__, clues)), default=()):
                self._filed.setdefault(shown, {}).setdefault(text, []).append(index)

    def possible(self, request: ExecRequest) -> Iterator[int]:
        yield from self._always
        for shown, filed in self._filed.items():
            for program in (request.program, *request.interpreters):
                for text in filed.keys() & set(shown(request, program, filed.keys())):
                    yield from filed[text]
