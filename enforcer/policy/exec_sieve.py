"""Of many exec rules, find the few that could match, in time that does not depend on how many there are.

A rule is filed under clues, one of which every request that it matches must show. A rule with none is always tried.
The sieve only saves time: what passes it is still tested in full.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from enforcer import paths
from enforcer.policy.exec_keys import command_lines
from enforcer.policy.exec_request import ExecRequest, Program
from enforcer.policy.exec_rules import Rule

_PIECE = 4  # characters


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(len(text) - _PIECE + 1)]


def _required_pieces(pattern: re.Pattern[str]) -> list[str]:
    """Of the literal text that lies outside every group, repeat and alternative."""
    if pattern.flags & re.IGNORECASE:
        return []
    text = "".join(chr(value) if code is _parser.LITERAL else "\0" for code, value in _parser.parse(pattern.pattern))
    return [piece for piece in _pieces(text) if "\0" not in piece]


def _lineages(names: Iterable[str]) -> Iterator[str]:
    return (each for name in names for each in paths.lineage("/" + "/".join(paths.parts(name))))


def _places(request: ExecRequest, program: Program) -> Iterable[str]:
    return _lineages(program.names + program.likenesses)


def _text(request: ExecRequest, program: Program) -> Iterable[str]:
    return (piece for line in command_lines(program, wary=True) for piece in _pieces(line))


Shown = Callable[[ExecRequest, Program], Iterable[str]]
Clue = tuple[Shown, str]


class _Kind(NamedTuple):
    required: Callable[[Any], list[str]]  # by one item of a condition: a match shows every one
    shown: Shown


_KINDS = {
    "exe": _Kind(lambda path: [path], _places),
    "exe_glob": _Kind(lambda pattern: [pattern.prefix], _places),
    "exe_sha256": _Kind(lambda digest: [digest], lambda request, program: request.digests.values()),
    "cwd_glob": _Kind(lambda pattern: [pattern.prefix], lambda request, program: _lineages([request.cwd])),
    "argv_contains": _Kind(_pieces, _text),
    "argv_regex": _Kind(_required_pieces, _text),
}


def _choices(rule: Rule) -> list[list[list[Clue]]]:
    """For each condition that gives clues, those of each item."""
    conditions = (
        [[(kind.shown, text) for text in kind.required(item)] for item in condition.items]
        for condition in rule.conditions
        if not condition.negated and (kind := _KINDS.get(condition.key))
    )
    return [items for items in conditions if all(items)]


class Sieve:
    def __init__(self, rules: Mapping[int, Rule]) -> None:
        choices = {index: _choices(rule) for index, rule in rules.items()}
        uses = Counter(clue for each in choices.values() for items in each for clues in items for clue in clues)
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
                for text in filed.keys() & set(shown(request, program)):
                    yield from filed[text]
