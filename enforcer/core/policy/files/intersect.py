"""File rules under a mandate: the grants that both give, and the restrictions that either sets.

Where two wildcards cannot be intersected, nothing is granted. The mandate's restrictions are marked as its own, so no
exception of the run's lifts them.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from enforcer.core.base import paths
from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import (
    AUTO,
    CONNECT,
    EXACT,
    GRANT_KEYS,
    READ,
    RESTRICTION_KEYS,
    SOCKETS,
    STATIC,
    UNSTATED,
    WRITE,
    Files,
    projects,
)
from enforcer.core.policy.match.globs import ANY_DEPTH, Pattern
from enforcer.core.policy.match.globset import is_narrower
from enforcer.core.policy.match.wildcards import escape
from enforcer.core.policy.table import BUILT_IN
from enforcer.core.policy.verdict import MANDATE

ANYWHERE = "/<anywhere>"  # the prefix of a mandate's relative restrictions, until the trees to search are known

Tail = tuple[str, ...]
Accesses = tuple[str, ...]

_LOOSEST_FIRST = (STATIC, AUTO, UNSTATED, EXACT)
_TREE = (ANY_DEPTH,)
_EVERYTHING = Pattern("/", "/", "/", _TREE)
_KEY_FOR = {accesses: key for key, accesses in GRANT_KEYS.items()}


class _Grant(NamedTuple):
    """A pattern and the accesses that it grants, as stated or as part of the bootstrap."""

    pattern: Pattern
    accesses: Accesses
    bootstrap: bool = False


def intersect_files(
    own: Files, mandate: Files, bootstrap: Sequence[tuple[Pattern, Accesses]], context: Context
) -> tuple[Files, list[str]]:
    """Return the rules to enforce, and notices. ``bootstrap`` is what a policy grants without saying so."""
    grants, lost, wild = _common_grants(own, mandate, bootstrap)
    sockets: list[Pattern] = []
    for pattern in own.patterns[SOCKETS]:
        sockets += (shared := [common for other in mandate.patterns[SOCKETS] for common in _meet(pattern, other)])
        if pattern not in shared:
            lost.append(pattern)
    confined = own.confined or mandate.confined
    granted = [pattern for key in GRANT_KEYS for pattern in grants[key]]
    is_open = not confined or any(pattern.prefix == "/" for pattern in granted)
    if is_open:
        granted.append(_EVERYTHING._replace(rank=BUILT_IN + 1))
    trees = projects(granted, context)
    restrictions = {key: (*_placed(mandate.patterns[key], trees), *own.patterns[key]) for key in RESTRICTION_KEYS}
    # Landlock would widen a wildcard of the mandate's to its whole directory.
    modes = [own.mode, EXACT] if wild else [own.mode]
    if _has_rules(mandate):
        modes.append(mandate.mode)
    files = own._replace(
        confined=confined,
        patterns={**grants, SOCKETS: tuple(dict.fromkeys(sockets)), **restrictions},
        private_tmp=own.private_tmp or mandate.private_tmp,
        bootstrap_reads=own.bootstrap_reads and mandate.bootstrap_reads,
        require_enforced=own.require_enforced or mandate.require_enforced,
        mode=max(modes, key=_LOOSEST_FIRST.index),
        hide_metadata=own.hide_metadata or mandate.hide_metadata,
        marked={
            key: (*_placed(mandate.marked.get(key, ()), trees), *own.marked.get(key, ()))
            for key in {**mandate.marked, **own.marked}
        },
        mandate=tuple((grant.pattern, grant.accesses) for grant in _grants(mandate, bootstrap))
        + tuple((pattern, (CONNECT,)) for pattern in mandate.patterns[SOCKETS]),
    )
    asked = dict.fromkeys(pattern.text for pattern in lost if pattern.rank != BUILT_IN)
    notices = [f"{text} is granted only as far as the mandate grants it" for text in asked]
    if asked and (moved := _in_another_home(mandate, context)):
        notices.append(
            f"the mandate's {moved.text} means {moved.spelled}: its ~ comes from the password database, not from HOME"
        )
    return files, notices


def _in_another_home(mandate: Files, context: Context) -> Pattern | None:
    """Return a grant that the mandate states for the home, if that is not the home which the run's HOME names."""
    stated = (pattern for key in GRANT_KEYS for pattern in mandate.patterns[key] if pattern.rank != BUILT_IN)
    in_home = (pattern for pattern in stated if pattern.text.startswith(("~", "${HOME}")))
    return next((pattern for pattern in in_home if not paths.within(pattern.spelled, context.home)), None)


def _has_rules(files: Files) -> bool:
    restricted = files.redirects or any(files.marked.values()) or any(files.patterns[key] for key in RESTRICTION_KEYS)
    return files.confined or files.mode == EXACT or files.hide_metadata or bool(restricted)


def _grants(files: Files, bootstrap: Sequence[tuple[Pattern, Accesses]]) -> list[_Grant]:
    if not files.confined:
        return [_Grant(_EVERYTHING, (READ, WRITE))]
    stated = [_Grant(pattern, accesses) for key, accesses in GRANT_KEYS.items() for pattern in files.patterns[key]]
    return stated + [_Grant(*grant, bootstrap=True) for grant in bootstrap if files.bootstrap_reads]


def _common_grants(
    own: Files, mandate: Files, bootstrap: Sequence[tuple[Pattern, Accesses]]
) -> tuple[dict[str, tuple[Pattern, ...]], list[Pattern], bool]:
    """Return common grants by key, the run's grants that were cut down, and whether a mandate's wildcard is left."""
    if not mandate.confined:
        return {key: own.patterns[key] for key in GRANT_KEYS}, [], False
    found: dict[str, dict[Pattern, None]] = {key: {} for key in GRANT_KEYS}
    implied = own.bootstrap_reads and mandate.bootstrap_reads
    allowed, lost, wild = _grants(mandate, bootstrap), [], False
    for asked in (grant for grant in _grants(own, bootstrap) if not (grant.bootstrap and implied)):
        missing = set(asked.accesses)
        for other in sorted(allowed, key=lambda grant: not grant.pattern.plain):
            accesses = tuple(access for access in asked.accesses if access in other.accesses and access in missing)
            for shared in _meet(asked.pattern, other.pattern) if accesses else ():
                if shared == asked.pattern:
                    missing.difference_update(accesses)
                elif other.bootstrap and implied:
                    continue
                found[_KEY_FOR[accesses]][shared] = None
                wild |= not (shared.plain or other.pattern.plain)
        if missing:
            lost.append(asked.pattern)
    return {key: tuple(patterns) for key, patterns in found.items()}, lost, wild


def _meet(asked: Pattern, allowed: Pattern) -> Iterator[Pattern]:
    """Yield patterns for what both match. Of two different wildcards nothing is kept, which errs on the safe side."""
    if paths.within(asked.prefix, allowed.prefix):
        deeper = asked
    elif paths.within(allowed.prefix, asked.prefix):
        deeper = allowed
    else:
        return
    mine, theirs = (_tails_at(pattern, deeper.prefix) for pattern in (asked, allowed))
    for tail in mine if _TREE in theirs else theirs if _TREE in mine else [own for own in mine if own in theirs]:
        if tail:
            yield deeper._replace(tail=tail)
        elif deeper.prefix != "/":  # that one name, and nothing below it
            directory = paths.parent(deeper.prefix)
            yield deeper._replace(prefix=directory, spelled=directory, tail=(escape(paths.base(deeper.prefix)),))


def _tails_at(pattern: Pattern, path: str) -> list[Tail]:
    """Return what is left of a pattern to match below a path in its prefix. () stands for the path itself."""
    if pattern.prefix == path or pattern.tail == _TREE:
        return [pattern.tail]
    tail, reached = pattern.tail, {0}
    for name in paths.parts(path)[len(paths.parts(pattern.prefix)) :]:
        waiting = [(at, tail[at]) for at in _past_any_depth(tail, reached) if at < len(tail)]
        reached = {at + (part != ANY_DEPTH) for at, part in waiting if part == ANY_DEPTH or fnmatchcase(name, part)}
    tails = [tail[at:] for at in sorted(reached)]
    return [_TREE] if any(tail and set(tail) == {ANY_DEPTH} for tail in tails) else tails


def _past_any_depth(tail: Tail, reached: set[int]) -> set[int]:
    """Return the positions reached, and those past each ``**``, which may match nothing."""
    reached = set(reached)
    for at, part in enumerate(tail):
        if part == ANY_DEPTH and at in reached:
            reached.add(at + 1)
    return reached


def _placed(restrictions: Sequence[Pattern], trees: Sequence[str]) -> Iterator[Pattern]:
    """Yield the mandate's restrictions, with each relative pattern placed in every tree.

    A relative restriction holds at any depth of every project, or another ``--workspace`` would move it aside. Spread
    like that it is no longer narrower than an exception around it, so then it is also kept as written.
    """
    exceptions = [placed for pattern in restrictions if pattern.exception for placed in _as_written(pattern, trees)]
    for pattern in (restriction._replace(held_by=MANDATE) for restriction in restrictions):
        if not paths.within(pattern.prefix, ANYWHERE):
            yield pattern
            continue
        if pattern.exception:  # which gains no reach
            yield from _as_written(pattern, trees)
            continue
        for placed in _as_written(pattern, trees):
            if any(is_narrower(placed, exception) for exception in exceptions):
                yield placed
        tail = pattern.components[1:]
        floating = pattern._replace(prefix="/", tail=tail if tail[0] == ANY_DEPTH else (ANY_DEPTH, *tail))
        for tree in trees:
            yield from (pattern._replace(prefix=tree, spelled=tree, tail=rest) for rest in _tails_at(floating, tree))


def _as_written(pattern: Pattern, trees: Sequence[str]) -> list[Pattern]:
    """Return a relative pattern as it reads at the top of each tree, and an absolute pattern unchanged."""
    if not paths.within(pattern.prefix, ANYWHERE):
        return [pattern]
    return [pattern._replace(prefix=tree, spelled=tree, tail=pattern.components[1:]) for tree in trees]
