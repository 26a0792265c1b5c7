"""A rate limit."""

import time
from collections.abc import Callable


class Allowance:
    """A token bucket."""

    def __init__(self, per_second: float, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._left = self._burst = burst
        self._clock = clock
        self._counted = clock()

    def take(self) -> bool:
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._counted) * self._per_second)
        self._counted = now
        if granted := self._left >= 1:
            self._left -= 1
        return granted
