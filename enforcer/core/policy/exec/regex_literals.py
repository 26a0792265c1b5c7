"""Find text that every match of a regular expression must contain.

Reporting too little only costs time. Reporting text that a match can lack would let a command skip a rule, so whatever
is not plainly a literal is left out.
"""

import re

_TOKEN = re.compile(
    r"""
      (?P<opaque>  \(\?\# | \(\?[a-zA-Z-]*x )  # comments and verbose groups, in which brackets need not pair
    | (?P<open>    \( )
    | (?P<close>   \) )
    | (?P<branch>  \| )
    | (?P<repeat>  [*+?] | \{\d*,?\d*\} )
    | (?P<special> [.^$]
                 | \[\^?\]?(?:\\.|[^\]\\])*\]
                 | \\(?:x.{2}|u.{4}|U.{8}|N\{[^}]*\}|\d+|[a-zA-Z]) )
    | \\?(?P<literal> . )
    """,
    re.VERBOSE | re.DOTALL,
)


def required_literals(pattern: re.Pattern[str]) -> list[str]:
    """Return the runs of literal text outside every group, repeat and alternative.

    They are as written: if ``pattern.flags`` has IGNORECASE, a match may hold them in another case.
    """
    if pattern.flags & re.VERBOSE:
        return []
    runs: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.finditer(pattern.pattern):
        kind = token.lastgroup
        if kind == "opaque" or (kind == "branch" and not depth):
            return []
        if kind == "literal" and not depth:
            runs[-1].append(token["literal"])
            continue
        if kind == "open":
            depth += 1
        elif kind == "close":
            depth -= 1
        elif kind == "repeat":
            del runs[-1][-1:]
        runs.append([])
    return ["".join(run) for run in runs if run]
