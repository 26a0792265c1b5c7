"""Match one name against fnmatch's syntax."""

from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=1024)
def matcher(wildcard: str) -> Callable[[str], object]:
    """Return a function that tests a name against a wildcard.

    The profiles' wildcards have one star each, and a launch has no time to import ``re`` for them.
    """
    start, star, end = wildcard.partition("*")
    if not star or "*" in end or "?" in wildcard or "[" in wildcard:
        import fnmatch
        import re

        return re.compile(fnmatch.translate(wildcard)).match
    shortest = len(start) + len(end)
    return lambda name: name.startswith(start) and name.endswith(end) and len(name) >= shortest
