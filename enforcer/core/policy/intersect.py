"""How the mandate's verdict and the run's own become one.

The stricter action wins. A verdict of the mandate's has no remedy, since no flag would help.
"""

from enforcer.core.policy.verdict import ALLOW, ASK, DENY, MANDATE, REDIRECT, Verdict

# What a redirect starts is evaluated afresh, so it is stricter than asking about the original.
_STRICTNESS = {ALLOW: 0, ASK: 1, REDIRECT: 2, DENY: 3}


def outranks(mandates: str, own: str) -> bool:
    """Whether the mandate's action decides. Of two denials the mandate's does, since no flag would help."""
    return mandates != ALLOW and _STRICTNESS[mandates] >= _STRICTNESS[own]


def by_mandate(verdict: Verdict) -> Verdict:
    """Return a verdict marked as the mandate's, without its remedy."""
    if verdict.rule_id == "<metadata>":  # the enforcer's own rule, in every policy
        return verdict
    reason = f"{verdict.reason} (this machine's mandate)"
    return verdict._replace(rule_id=MANDATE + verdict.rule_id.removeprefix(MANDATE), reason=reason, remedy="")


def stricter(mandates: Verdict, own: Verdict) -> Verdict:
    return by_mandate(mandates) if outranks(mandates.action, own.action) else own


def first_denial(mandates: Verdict | None, own: Verdict | None) -> Verdict | None:
    """Return the stricter of two denials, either of which may be None."""
    if mandates is None:
        return own
    return stricter(mandates, own) if own else by_mandate(mandates)
