"""Match a pattern that starts in many trees, at the cost of one that starts in a single tree.

The paths of the trees stay out of the automaton's positions, so every tree shares the states below it.
"""

from enforcer.core.base import paths
from enforcer.core.policy.match.globset import GlobSet, Position, State


class Trees:
    """The trees in which a ``GlobSet``'s patterns with ``also`` start, and the directories above them."""

    def __init__(self, globs: GlobSet) -> None:
        self._globs = globs
        groups: dict[tuple[str, frozenset[str]], list[Position]] = {}
        for index, pattern in enumerate(globs.patterns):
            if pattern.also:
                groups.setdefault((pattern.prefix, pattern.also), []).append((index, len(paths.parts(pattern.prefix))))
        self._shared = [index for group in groups.values() for index, _ in group]
        self._entries: dict[str, frozenset[Position]] = {}
        self._children: dict[str, dict[str, list[Position]]] = {}
        for (_, trees), group in groups.items():
            entries = frozenset(group)
            for tree in trees:
                self._entries[tree] = self._entries[tree] | entries if tree in self._entries else entries
                self._add_way(tree)
        self._entered: dict[tuple[State, frozenset[Position]], State] = {}
        self._waiting: dict[State, State] = {}
        self._above: dict[str, State] = {}

    def at(self, path: str, plain: State) -> State:
        """Return the state at a path, given its state without these trees."""
        if entries := self._entries.get(path):
            if (plain, entries) not in self._entered:
                self._entered[plain, entries] = self._globs.state(plain.positions | entries)
            plain = self._entered[plain, entries]
        if path not in self._children:
            return plain
        if path not in self._above:
            if plain not in self._waiting:
                self._waiting[plain] = State(self._globs, plain.positions, self._shared)
            self._above[path] = _AboveTrees(self._waiting[plain], self, path, self._children[path])
        return self._above[path]

    def _add_way(self, path: str) -> None:
        while path != "/":
            path, _, name = path.rpartition("/")
            known = (path := path or "/") in self._children
            self._children.setdefault(path, {})[name] = []
            if known:
                return


class _AboveTrees(State):
    """The state of a directory on the way to some of the trees."""

    def __init__(self, plain: State, trees: Trees, path: str, children: dict[str, list[Position]]) -> None:
        vars(self).update(vars(plain))
        self.names = children | plain.names
        self._place = plain, trees, path

    def step(self, name: str) -> State:
        plain, trees, path = self._place
        return trees.at(paths.child(path, name), plain.step(name))
