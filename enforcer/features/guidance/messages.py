"""The message that a denied program gets."""

from enforcer.core.base.text import shorten
from enforcer.core.policy.verdict import Verdict


def denial(subject: str, verdict: Verdict) -> str:
    """Return the message for a denial. ``subject`` is what was asked for, such as "running curl"."""
    ask = "do without it, or tell the user"
    if verdict.remedy:
        ask = f"do without it, or ask the user to allow it: {shorten(verdict.remedy, 200)}"
    cause = f"{shorten(verdict.reason, 300)} [{shorten(verdict.rule_id)}]"
    return f"{shorten(subject)} is denied: {cause}. Retrying will not help; {ask}"
