"""The last step: make an automaton minimal."""

from collections.abc import Hashable, Sequence
from operator import itemgetter
from typing import TypeVar

_Label = TypeVar("_Label", bound=Hashable)


def minimise(rows: list[list[int]], labels: Sequence[_Label]) -> tuple[list[list[int]], list[_Label]]:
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
    """Return each state's block. As in Hopcroft's method, a split revisits only what leads into its smaller parts."""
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
