"""Look for time that grows faster than the input. Coverage cannot: a regular expression backtracks unseen."""

import contextlib
import random
import signal
import time
from collections.abc import Iterator

from fuzz.target import Check, Target

_SMALL, _LARGE = 8 << 10, 32 << 10
_SLOW = 0.15  # seconds of processor time, so that a busy machine changes little
_RATIO = 9  # between linear (4) and quadratic (16)
_TIMEOUT = 5


class _HungError(BaseException):
    """No parser may take this for a refusal."""


def slow_inputs(target: Target, attempt: Check, seconds: float) -> Iterator[tuple[bytes, str]]:
    """Repeat a piece of a seed, with and without what follows it. Kept findings are timed as they are."""
    for data in target.kept():
        if min(_cost(attempt, data) for _ in range(2)) > _SLOW:
            yield data, "a kept finding is slow again"
    rng, deadline = random.Random(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        seed = rng.choice(target.seeds)
        start = rng.randrange(len(seed))
        unit = seed[start : start + rng.choice((1, 1, 1, 2, 3, rng.randint(4, 40)))]
        unit = rng.choice((unit, unit, unit, b" ", b"a"))
        tail = rng.choice((seed[start:], seed[start:], b"", b"!" + seed[start:]))
        small, large = (seed[:start] + unit * (size // len(unit)) + tail for size in (_SMALL, _LARGE))
        if (before := _cost(attempt, small)) < _SLOW / 16:
            continue
        if all(_cost(attempt, large) > max(_SLOW, min(_RATIO * before, _TIMEOUT - 1)) for _ in range(2)):
            yield large, f"time grows too fast with repeats of {unit!r} after {seed[:start][-40:]!r}"


def _cost(attempt: Check, data: bytes) -> float:
    def give_up(*_: object) -> None:
        raise _HungError

    signal.signal(signal.SIGPROF, give_up)
    began = time.process_time()
    with contextlib.suppress(_HungError):
        signal.setitimer(signal.ITIMER_PROF, _TIMEOUT)
        try:
            attempt(data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - began
