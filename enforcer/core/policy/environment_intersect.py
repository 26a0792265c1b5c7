"""Variables under a mandate.

The caller's value of a variable that the mandate withholds is dropped, and a value that its own files set wins.
"""

from collections.abc import Mapping

from enforcer.core.policy.environment import Environment
from enforcer.core.policy.redaction import SHORTEST_SECRET


def intersect_environment(
    own: Environment, mandate: Environment, pinned: Mapping[str, str], outside: Mapping[str, str]
) -> tuple[Environment, list[str]]:
    """Return the variable rules that pass both the run's policy and the mandate, and notices.

    ``pinned`` is what the mandate's own files set. What its profiles set is only a default.
    """
    withheld = mandate.apply(outside)[1]
    values = {outside[name] for name in withheld if len(outside[name]) >= SHORTEST_SECRET}
    refused = [name for name, value in own.fixed.items() if mandate.drops(name, value) or value in values]
    kept = {name: value for name, value in own.fixed.items() if name not in refused}
    # A variable that the run's policy sets is not withheld from it, so the caller's value must be dropped by name.
    names = dict.fromkeys((*withheld, *refused))
    above = max((rank for _, rank in own.passed), default=0) + 1  # a session's file can state any rank
    dropped = [("".join(f"[{c}]" if c in "*?[" else c for c in name), above) for name in names]
    asked = [name for name in withheld if any(name == pattern and rank for pattern, rank in own.passed)]
    notices = [f"{name} is withheld by the mandate" for name in dict.fromkeys((*asked, *refused))]
    notices += [f"{name} is set by the mandate" for name in pinned if kept.get(name, pinned[name]) != pinned[name]]
    return Environment(own.passed, (*own.dropped, *dropped), {**mandate.fixed, **kept, **pinned}), notices
