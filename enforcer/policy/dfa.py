"""Compile file rules into a minimal automaton over the bytes of a path, for the kernel to run.

A file's state is reached by its path, and a directory's by its path and a final slash. The automaton is minimal,
so two directories have the same state exactly when every name below them has the same outcome. That is the test
for renaming one. An outcome says what is allowed and not by which rule: telling rules apart would multiply the
states, and the supervisor can find the rule from the path.

There are three steps: components (``_Search``), the bytes of each name (``_Graph``), and merging (``_minimise``).
"""

import array
import codecs
import fnmatch
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeVar

from enforcer import paths
from enforcer.errors import RefusedError
from enforcer.policy.files import CONNECT, GRANT_KEYS, HIDE, LIMIT_KEYS, NOEXEC, PROTECT, READ, SOCKETS, WRITE, Files
from enforcer.policy.globs import ANY_DEPTH, Pattern
from enforcer.policy.globset import lifts
from enforcer.policy.table import BUILT_IN

EXECUTE = "execute"
SYMLINK = "symlink"  # to put a symlink there, which would stand in for every protected name below it
ACCESSES = (READ, WRITE, EXECUTE, CONNECT, SYMLINK)  # in the order of their bits

MAX_CELLS = 1 << 20
MAX_STATES = 1 << 16
_MAX_NODES = 150_000  # before merging

_NEEDS = {READ: READ, WRITE: WRITE, EXECUTE: READ, CONNECT: CONNECT, SYMLINK: WRITE}
_LIMITS = {
    READ: (HIDE,),
    WRITE: (HIDE, PROTECT),
    EXECUTE: (HIDE, NOEXEC),
    CONNECT: (HIDE,),
    SYMLINK: (HIDE, PROTECT, SYMLINK),
}
_TOKEN = re.compile(r"\[!?.[^]]*]|.", re.DOTALL)
_UTF8_CUTS = (0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xE0, 0xE1, 0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5)
_SLASH = ord("/")

Outcome = int  # a bit for each of ACCESSES that is allowed
_Position = tuple[int, int]  # a rule's index, and how many of its components have been consumed
_Label = TypeVar("_Label", bound=Hashable)


class Extras(NamedTuple):
    """What a run adds to the policy's patterns. Every path is literal and resolved."""

    grants: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a tree, and which of READ, WRITE and CONNECT
    covers: tuple[tuple[str, str], ...] = ()  # a tree and its limit key; never lifted
    public: tuple[str, ...] = ()  # files that a profile's search for names does not hide


class Dfa(NamedTuple):
    """Plain data, so it can be cached. State 0 stands before the path's first slash."""

    classes: bytes  # each byte's column. NUL's leads nowhere, so a path can be padded
    width: int
    cells: bytes  # 16 bits each, a row for each state: the next states, and last the bits of what is allowed

    def state(self, path: str, directory: bool = False) -> int:
        cells, state = memoryview(self.cells).cast("H"), 0
        for byte in os.fsencode(path.rstrip("/") + "/" * (directory or path == "/")):
            state = cells[state * self.width + self.classes[byte]]
        return state

    def allows(self, access: str, path: str, directory: bool = False) -> bool:
        outcome = memoryview(self.cells).cast("H")[(self.state(path, directory) + 1) * self.width - 1]
        return bool(outcome >> ACCESSES.index(access) & 1)


def compile_dfa(files: Files, extras: Extras) -> Dfa:
    graph = _Graph(_Search(list(_rules(files, extras))))
    rows, outcomes = _minimise(graph.rows, graph.outcomes)
    columns = {tuple(range(len(rows))): 0}
    merged = [columns.setdefault(column, len(columns)) for column in zip(*rows, strict=True)]
    if len(rows) > MAX_STATES or len(rows) * (len(columns) + 1) > MAX_CELLS:
        raise _too_large(f"{len(rows)} states, where {min(MAX_STATES, MAX_CELLS // (len(columns) + 1))} fit")
    cells = array.array("H")
    for row in zip(*columns, outcomes, strict=True):
        cells.extend(row)
    classes = bytes([0, *(merged[column] for column in graph.columns[1:])])
    return Dfa(classes, len(columns) + 1, cells.tobytes())


def _too_large(need: str) -> RefusedError:
    return RefusedError(
        f"the file rules are too intricate for the kernel: they need {need}. "
        "Use fewer globs with several wildcards, or run with --without bpf_lsm"
    )


class _Rule(NamedTuple):
    key: str  # an access that it grants, or a limit key
    pattern: Pattern
    fixed: bool = False  # no exception lifts it
    public: bool = False  # an exception for one tracked file
    listing: bool = False  # a grant for directories alone


def _tree(path: str) -> Pattern:
    return Pattern(path, path, path, (ANY_DEPTH,))


def _rules(files: Files, extras: Extras) -> Iterator[_Rule]:
    for path, granted in (*([] if files.confined else [("/", (READ, WRITE))]), *extras.grants):
        yield from (_Rule(access, _tree(path)) for access in granted)
    for key, granted in (*GRANT_KEYS.items(), (SOCKETS, (CONNECT,))):
        for pattern in files.patterns[key]:
            yield from (_Rule(access, pattern) for access in granted)
            # Files that a wildcard grants are found by listing the directories that lead to them.
            for depth in range(len(pattern.tail) if READ in granted and not pattern.plain else 0):
                yield _Rule(READ, pattern._replace(tail=pattern.tail[:depth]), listing=True)
    yield from (_Rule(key, _tree(path), fixed=True) for path, key in extras.covers)
    yield from (_Rule(HIDE, Pattern(path, path, path, (), exception=True), public=True) for path in extras.public)
    yield from (_Rule(key, pattern) for key in LIMIT_KEYS for pattern in files.patterns[key])


def _lifts(exception: _Rule, rule: _Rule) -> bool:
    if exception.key != rule.key or rule.fixed or rule.pattern.exception:
        return False
    if exception.public:
        return rule.pattern.rank == BUILT_IN and rule.pattern.floating
    return lifts(exception.pattern, rule.pattern)


class _Place(NamedTuple):
    """Where matching stands after some components."""

    as_file: Outcome
    as_directory: Outcome
    pending: frozenset[_Position]


class _Search:
    """The automaton over components. It forgets whatever can no longer change an outcome, or it would explode."""

    def __init__(self, rules: list[_Rule]) -> None:
        self._rules = rules
        self.parts = [
            [*((name, True) for name in paths.parts(rule.pattern.prefix)), *map(_part, rule.pattern.tail)]
            for rule in rules
        ]
        exceptions = [index for index, rule in enumerate(rules) if rule.pattern.exception]
        self._lifters = [frozenset(each for each in exceptions if _lifts(rules[each], rule)) for rule in rules]
        self._written = len(rules)
        self._stand_ins: dict[tuple[str, bool, frozenset[int]], int] = {}
        self._places: dict[tuple[frozenset[_Position], frozenset[_Position]], _Place] = {}
        self.root = self.place(frozenset(), frozenset((index, 0) for index in range(len(rules))))

    def place(self, looping: frozenset[_Position], arrived: frozenset[_Position]) -> _Place:
        """``looping`` took the last name as part of a ``**``, and ``arrived`` matched it."""
        if (looping, arrived) not in self._places:
            self._places[looping, arrived] = self._place(looping, arrived)
        return self._places[looping, arrived]

    def expects(self, position: _Position) -> tuple[str, bool] | None:
        """The next component, and whether it is literal."""
        parts = self.parts[position[0]]
        return parts[position[1]] if position[1] < len(parts) else None

    def settled(self, position: _Position) -> bool:
        """Its rule matches from here on down."""
        return self.parts[position[0]][position[1] :] == [(ANY_DEPTH, False)]

    def shadows(self, winner: int, other: int) -> bool:
        """Wherever ``winner`` matches, it makes no difference whether ``other`` does."""
        first, second = self._rules[winner], self._rules[other]
        if first.pattern.exception or second.pattern.exception:
            return winner in self._lifters[other]
        if first.key == HIDE and second.key != HIDE and not self._lifters[winner]:
            return True
        same_effect = first.key == second.key and (second.listing or not first.listing)
        ahead = winner < other or (winner >= self._written and winner != other)  # two must not shadow each other
        return ahead and same_effect and self._lifters[winner] <= self._lifters[other]

    def _stand_in(self, position: _Position, live: set[int]) -> _Position:
        """Once a rule matches a whole tree, all that matters is its effect and what may still lift it."""
        rule = self._rules[position[0]]
        if rule.pattern.exception or not self.settled(position):
            return position
        effect = rule.key, rule.listing, self._lifters[position[0]] & live
        if effect not in self._stand_ins:
            self._stand_ins[effect] = len(self._rules)
            self._rules.append(_Rule(rule.key, _tree("/"), listing=rule.listing))
            self.parts.append([(ANY_DEPTH, False)])
            self._lifters.append(effect[2])
        return self._stand_ins[effect], 0

    def _skip_any_depth(self, positions: Iterable[_Position]) -> Iterator[_Position]:
        for index, consumed in positions:
            yield index, consumed
            while self.expects((index, consumed)) == (ANY_DEPTH, False):
                consumed += 1
                yield index, consumed

    def _place(self, looping: frozenset[_Position], arrived: frozenset[_Position]) -> _Place:
        live = {index for index, _ in looping | arrived}
        arrived = frozenset(self._stand_in(each, live) for each in arrived)
        positions = {self._stand_in(each, live) for each in self._skip_any_depth(looping | arrived)}
        positions |= {(index, 1) for index, _ in positions if index >= self._written}
        settled = {position[0] for position in positions if self.settled(position)}
        kept = [each for each in positions if not any(self.shadows(winner, each[0]) for winner in settled)]
        matched = {position[0] for position in kept if self.expects(position) is None}
        pending = {position for position in kept if self.expects(position)}
        needed = {index for index, _ in pending if not self._rules[index].pattern.exception}
        needed.update(*{self._lifters[index] for index in needed})
        standing = [
            self._rules[index]
            for index in sorted(matched)
            if not self._rules[index].pattern.exception and self._lifters[index].isdisjoint(matched)
        ]
        leading = (self._rules[index] for index, _ in sorted(pending & arrived))
        guards = [rule._replace(key=SYMLINK) for rule in leading if rule.key == PROTECT and not rule.pattern.exception]
        return _Place(
            _outcome([rule for rule in standing if not rule.listing] + guards),
            _outcome([rule for rule in standing if rule.pattern.whole_tree or rule.key not in LIMIT_KEYS]),
            frozenset(position for position in pending if position[0] in needed),
        )


def _part(text: str) -> tuple[str, bool]:
    return text, not ("*" in text or "?" in text or "[" in text)


def _outcome(rules: list[_Rule]) -> Outcome:
    keys = {rule.key for rule in rules}
    return sum(1 << bit for bit, each in enumerate(ACCESSES) if _NEEDS[each] in keys and keys.isdisjoint(_LIMITS[each]))


def _cuts(texts: Iterable[str], decoding: bool) -> list[int]:
    """The first byte of each run of bytes that these texts cannot tell apart."""
    used = {_SLASH, *os.fsencode("".join(texts))}
    return sorted({0, *used, *(byte + 1 for byte in used if byte < 255), *_UTF8_CUTS * decoding})


def _columns(cuts: list[int]) -> list[int]:
    """Each byte's run."""
    return [run for run, (low, high) in enumerate(zip(cuts, [*cuts[1:], 256], strict=True)) for _ in range(low, high)]


def _counts_characters(text: str) -> bool:
    return "?" in text or "[" in text


class _Wildcard:
    """One component's own automaton. ``?`` and ``[...]`` take a character, so it decodes as ``os.fsdecode`` does."""

    def __init__(self, text: str, alphabet: list[int]) -> None:
        self._decoding = _counts_characters(text)
        tokens = _TOKEN.findall(text if self._decoding else os.fsencode(text).decode("latin-1"))
        self._tests = [None if token == "*" else re.compile(fnmatch.translate(token)).match for token in tokens]
        cuts = _cuts([text], self._decoding)
        nodes = [(self._skip_stars({0}), b"")]
        numbers, rows = {nodes[0]: 0}, []
        for reached, held in nodes:
            following = [self._feed(reached, held + bytes([byte]), final=False) for byte in cuts]
            for node in following:
                if numbers.setdefault(node, len(nodes)) == len(nodes):
                    nodes.append(node)
            if len(nodes) > _MAX_NODES:
                raise _too_large(f"over {_MAX_NODES} states for {text}")
            rows.append([numbers[node] for node in following])
        rows, self.accepts = _minimise(rows, [len(tokens) in self._feed(*node, final=True)[0] for node in nodes])
        spread = itemgetter(*(itemgetter(*alphabet)(_columns(cuts))))
        self.rows: list[tuple[int, ...]] = [spread(row) for row in rows]
        self.certain = [self.accepts[state] and set(row) == {state} for state, row in enumerate(rows)]
        self.dead = len(self.rows)  # for when it has ceased to matter
        self.rows.append((self.dead,) * len(alphabet))
        self.accepts.append(False)
        self.certain.append(False)

    def _skip_stars(self, reached: set[int]) -> frozenset[int]:
        for index, test in enumerate(self._tests):
            if test is None and index in reached:
                reached = {each for each in reached if each >= index} | {index + 1}
        return frozenset(reached)

    def _feed(self, reached: frozenset[int], data: bytes, final: bool) -> tuple[frozenset[int], bytes]:
        decoded = codecs.utf_8_decode(data, "surrogateescape", final) if self._decoding else codecs.latin_1_decode(data)
        for char in decoded[0]:
            tests = ((index, self._tests[index]) for index in reached if index < len(self._tests))
            reached = self._skip_stars({index + bool(test) for index, test in tests if not test or test(char)})
        return reached, data[decoded[1] :] if reached else b""


class _Directory:
    """What the names in one directory lead to."""

    def __init__(self, search: _Search, place: _Place) -> None:
        self.outcome = place.as_directory
        self.names: dict[bytes, set[_Position]] = {}
        self.wildcards: dict[str, set[_Position]] = {}
        looping = set()
        for index, consumed in sorted(place.pending):
            text, literal = search.parts[index][consumed]
            if literal:
                self.names.setdefault(os.fsencode(text), set()).add((index, consumed + 1))
            elif text == ANY_DEPTH:
                looping.add((index, consumed))
            else:
                self.wildcards.setdefault(text, set()).add((index, consumed + 1))
        self.looping = frozenset(looping)
        self.next_bytes: dict[bytes | None, set[int]] = {}
        for name in self.names:
            for length, byte in enumerate(name):
                self.next_bytes.setdefault(name[:length], set()).add(byte)
        # For each wildcard, those that no longer matter once it is certain to match.
        self.shadowed = [
            [
                number
                for number, others in enumerate(self.wildcards.values())
                if all(any(search.shadows(winner, other) for winner in winners) for other, _ in others)
            ]
            for winners in ([each[0] for each in then if search.settled(each)] for then in self.wildcards.values())
        ]


# A directory, the name so far if it begins a literal one, and each wildcard's state.
_Node = tuple[_Directory, bytes | None, tuple[int, ...]]


class _Graph:
    """The automaton over bytes, before equal states are merged."""

    def __init__(self, search: _Search) -> None:
        self._search = search
        parts = {part for each in search.parts for part in each} - {(ANY_DEPTH, False)}
        wildcards = [text for text, literal in parts if not literal]
        alphabet = _cuts((text for text, _ in parts), any(map(_counts_characters, wildcards)))
        self.columns = _columns(alphabet)
        self._width = len(alphabet)
        self._wildcards = {text: _Wildcard(text, alphabet) for text in wildcards}
        self._directories: dict[tuple[Outcome, frozenset[_Position]], _Directory] = {}
        self._unlisted: dict[tuple[_Directory, tuple[int, ...]], tuple[list[int], list[tuple[int, ...]]]] = {}
        self._numbers: dict[_Node, int] = {}
        self._nodes: list[_Node] = []
        self.rows = [[1] * self._width]
        self.outcomes = [search.root.as_directory]
        self._enter(search.root)
        for node in self._nodes:
            self._expand(*node)

    def _number(self, node: _Node) -> int:
        if node not in self._numbers:
            if len(self._nodes) == _MAX_NODES:
                raise _too_large(f"over {_MAX_NODES} states")
            self._nodes.append(node)
            self._numbers[node] = len(self._nodes)
        return self._numbers[node]

    def _enter(self, place: _Place) -> int:
        key = place.as_directory, place.pending
        if key not in self._directories:
            self._directories[key] = _Directory(self._search, place)
        directory = self._directories[key]
        return self._number((directory, b"", (0,) * len(directory.wildcards)))

    def _expand(self, directory: _Directory, name: bytes | None, states: tuple[int, ...]) -> None:
        if (directory, states) not in self._unlisted:
            following = self._step_wildcards(directory, states)
            numbers = {each: self._number((directory, None, each)) for each in dict.fromkeys(following)}
            self._unlisted[directory, states] = list(map(numbers.__getitem__, following)), following
        unlisted, following = self._unlisted[directory, states]
        row = unlisted.copy()
        for byte in directory.next_bytes.get(name, ()):
            column = self.columns[byte]
            row[column] = self._number((directory, (name or b"") + bytes([byte]), following[column]))
        if name == b"":
            row[self.columns[_SLASH]], outcome = len(self.rows), directory.outcome
        else:
            matches = zip(directory.wildcards.items(), states, strict=True)
            arrived = frozenset(directory.names.get(name or b"", ())).union(
                *(then for (text, then), state in matches if self._wildcards[text].accepts[state])
            )
            place = self._search.place(directory.looping, arrived)
            row[self.columns[_SLASH]], outcome = self._enter(place), place.as_file
        self.rows.append(row)
        self.outcomes.append(outcome)

    def _step_wildcards(self, directory: _Directory, states: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The wildcards' states after each column."""
        machines = [self._wildcards[text] for text in directory.wildcards]
        if not machines:
            return [()] * self._width
        following = list(zip(*(each.rows[state] for each, state in zip(machines, states, strict=True)), strict=True))
        pruned = {}
        for reached in set(following):
            kept = list(reached)
            for machine, state, shadowed in zip(machines, reached, directory.shadowed, strict=True):
                for other in shadowed if machine.certain[state] else ():
                    kept[other] = machines[other].dead
            pruned[reached] = tuple(kept)
        return list(map(pruned.__getitem__, following))


def _minimise(rows: list[list[int]], labels: Sequence[_Label]) -> tuple[list[list[int]], list[_Label]]:
    """Merge the states that nothing tells apart, and drop those that state 0 does not reach."""
    block = _partition(rows, labels)
    numbers, chosen, merged = {block[0]: 0}, [0], []
    for state in chosen:
        targets = dict.fromkeys(rows[state], 0)
        for target in targets:
            targets[target] = numbers.setdefault(block[target], len(chosen))
            if targets[target] == len(chosen):
                chosen.append(target)
        merged.append(list(map(targets.__getitem__, rows[state])))
    return merged, [labels[state] for state in chosen]


def _partition(rows: list[list[int]], labels: Sequence[Hashable]) -> list[int]:
    """Each state's block. As in Hopcroft's method, a split revisits only what leads into its smaller parts."""
    numbers: dict[Hashable, int] = {}
    block = [numbers.setdefault(label, len(numbers)) for label in labels]
    members: list[set[int]] = [set() for _ in numbers]
    sources: list[list[int]] = [[] for _ in rows]
    for state, row in enumerate(rows):
        members[block[state]].add(state)
        for target in set(row):
            sources[target].append(state)
    signatures = [itemgetter(*row) for row in rows]
    stale = set(range(len(rows)))
    while stale:
        splits: dict[int, dict[Hashable, set[int]]] = {}
        for state in stale:
            splits.setdefault(block[state], {}).setdefault(signatures[state](block), set()).add(state)
        stale = set()
        for number, groups in splits.items():
            members[number].difference_update(*groups.values())
            *smaller, members[number] = sorted(filter(None, (members[number], *groups.values())), key=len)
            for part in smaller:
                for state in part:
                    block[state] = len(members)
                    stale.update(sources[state])
                members.append(part)
    return block
