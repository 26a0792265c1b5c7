"""Keep a policy's exception from opening, by way of a symlink, what the mandate restricts."""

from collections.abc import Callable, Sequence

from enforcer.core.base import paths
from enforcer.core.plan.scan import Restriction
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.sandbox.scan.walk import Walk


def reinstated(
    key: str,
    patterns: Sequence[Pattern],
    found: Sequence[Restriction],
    trees: Sequence[str],
    uid: int,
    exempt: Callable[[Pattern, str], bool],
) -> list[Restriction]:
    """Return a restriction for each lifted path that the mandate alone would restrict. The restriction wins.

    A search that follows a link matches the link's name, so there the two sets of patterns never meet.
    """
    alone = Walk(key, [pattern for pattern in patterns if pattern.held_by], trees, uid, exempt).search().restrictions
    held = {
        restriction.path: restriction for restriction in sorted(alone, key=lambda restriction: not restriction.lifted)
    }
    above = (
        (restriction, held.get(paths.nearest(restriction.path, held) or ""))
        for restriction in found
        if restriction.lifted
    )
    return [
        restriction._replace(rule_id=over.rule_id, lifted=False)
        for restriction, over in above
        if over and not over.lifted
    ]
