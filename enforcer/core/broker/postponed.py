"""Calls that are served again on a later turn, so that a long one holds up no other.

A rename that is still searching a directory freezes it. A call that would add a name there, or move a directory above
it, is postponed until the search is over.

Invariants: a call either freezes directories or waits for some, never both, so no two calls wait for each other.
"""

from collections import deque

from enforcer.core.broker.caller import Caller, PostponedError

_MAX_CALLS = 128  # each keeps up to two of the broker's descriptors


class Postponed:
    """The calls that await another turn, and the directories that are frozen for them."""

    def __init__(self) -> None:
        self.frozen_by_others: tuple[str, ...] = ()  # by calls other than the one being served
        self._searching: tuple[str, ...] = ()  # by that one
        self._calls: deque[tuple[Caller, str, tuple[str, ...]]] = deque()  # what each waits for, and what it freezes

    @property
    def frozen(self) -> list[str]:
        """Every frozen directory."""
        return sorted({*self.frozen_by_others, *self._searching})

    @property
    def waiting(self) -> bool:
        return bool(self._calls)

    @property
    def full(self) -> bool:
        return len(self._calls) >= _MAX_CALLS

    def add(self, caller: Caller, why: PostponedError) -> None:
        caller.rewind()
        if not why.freezes:
            caller.progress = None  # its directories thaw, so what it has seen no longer counts
        self._calls.append((caller, why.waits_for, why.freezes))
        self.frozen_by_others += why.freezes

    def take(self) -> Caller:
        """Return the next call that can go on. Call ``end_turn`` once it has been served."""
        while self._calls[0][1] in self.frozen_by_others:
            self._calls.rotate(-1)
        caller, _, self._searching = self._calls.popleft()
        self.frozen_by_others = tuple(directory for _, _, freezes in self._calls for directory in freezes)
        return caller

    def end_turn(self) -> None:
        """Thaw what the call that was taken had frozen, unless it has been added again."""
        self._searching = ()
