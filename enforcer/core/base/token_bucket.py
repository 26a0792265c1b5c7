"""A rate limit."""

import time
from collections.abc import Callable


class TokenBucket:
    """A token bucket, which may be overdrawn."""

    def __init__(self, per_second: float, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._left = self._burst = burst
        self._clock = clock
        self._counted = clock()

    def take(self) -> bool:
        """Take a token if there is one, and return whether there was."""
        if granted := not self.wait():
            self._left -= 1
        return granted

    def wait(self) -> float:
        """Return the seconds until a token is available."""
        self.charge(0)
        return max(0, (1 - self._left) / self._per_second)

    def charge(self, amount: float) -> None:
        """Refill the bucket for the time that has passed, and remove ``amount`` even if that overdraws it."""
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._counted) * self._per_second) - amount
        self._counted = now
