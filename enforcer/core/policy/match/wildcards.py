"""Match one name against fnmatch's syntax, and tell whether one wildcard matches all that another does."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby


def is_literal(wildcard: str) -> bool:
    return not ("*" in wildcard or "?" in wildcard or "[" in wildcard)


def escape(name: str) -> str:
    """Return the wildcard that matches exactly this name."""
    return "".join(f"[{char}]" if char in "*?[" else char for char in name)


def any_matcher(wildcards: tuple[str, ...]) -> Callable[[str], object]:
    """Return a function that tells whether a name matches any wildcard. A search asks it about every file."""
    if any("?" in wildcard or "[" in wildcard for wildcard in wildcards):
        return lambda name: any(matcher(wildcard)(name) for wildcard in wildcards)
    starts = tuple(wildcard.partition("*")[0] for wildcard in wildcards if not wildcard.startswith("*"))
    ends = tuple(wildcard.rpartition("*")[2] for wildcard in wildcards if wildcard.startswith("*"))
    return lambda name: (
        (name.startswith(starts) or name.endswith(ends)) and any(matcher(each)(name) for each in wildcards)
    )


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


def covers_components(outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Whether one list of wildcards and ``**`` matches every path that another does."""
    return _covers(outer, inner, "**", "*", _covers_name)


def _covers(
    outer: Sequence[str], inner: Sequence[str], any_run: str, any_one: str, covers_one: Callable[[str, str], bool]
) -> bool:
    """Whether each token of ``outer`` can take its share of ``inner``'s tokens, in order. True is never wrong."""
    reached = [0]  # how many of the inner tokens may have been taken
    for is_wild, group in groupby(outer, key=(any_run, any_one).__contains__):
        tokens = list(group)
        stretches = is_wild and any_run in tokens  # then the order within the group makes no difference
        for token in (token for token in tokens if token != any_run):
            starts = range(reached[0], len(inner)) if stretches else [at for at in reached if at < len(inner)]
            reached = [at + 1 for at in starts if inner[at] != any_run and (is_wild or covers_one(token, inner[at]))]
            if not reached:
                return False
        if stretches:
            reached = list(range(reached[0], len(inner) + 1))
    return reached[-1] == len(inner)


def _covers_name(outer: str, inner: str) -> bool:
    if is_literal(inner):
        return outer == inner if is_literal(outer) else bool(matcher(outer)(inner))
    return outer == inner or _covers(_tokens(outer), _tokens(inner), "*", "?", _covers_character)


def _covers_character(outer: str, inner: str) -> bool:
    """Compare two characters or classes. They can first differ only at a character that one names, or next to it."""
    if is_literal(outer) and is_literal(inner):
        return outer == inner
    edges = {chr(code) for char in outer + inner for code in range(ord(char) - 1, ord(char) + 2) if 0 < code < 0x110000}
    return all(matcher(outer)(char) for char in edges if matcher(inner)(char))


def _tokens(wildcard: str) -> list[str]:
    tokens, at = [], 0
    while at < len(wildcard):
        closing = wildcard.find("]", at + (3 if wildcard.startswith("[!", at) else 2)) if wildcard[at] == "[" else at
        tokens.append(wildcard[at : max(closing, at) + 1])
        at += len(tokens[-1])
    return tokens
