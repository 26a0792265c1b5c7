"""Variables and delivered secrets under a mandate."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.environment import Environment
from enforcer.core.policy.files.rules import HIDE, Files
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.redaction import SHORTEST_SECRET

if TYPE_CHECKING:
    from enforcer.features.secrets.section import Delivery


def intersect_environment(
    own: Environment, mandate: Environment, pinned: Mapping[str, str], outside: Mapping[str, str]
) -> tuple[Environment, list[str]]:
    """``pinned`` is what the mandate's own files set. What its profiles set is only a default."""
    withheld = mandate.apply(outside)[1]
    values = {outside[name] for name in withheld if len(outside[name]) >= SHORTEST_SECRET}
    refused = [name for name, value in own.fixed.items() if _drops(mandate, name, value) or value in values]
    kept = {name: value for name, value in own.fixed.items() if name not in refused}
    # A variable that the run's policy sets is not withheld from it, so the caller's value must be dropped by name.
    names = dict.fromkeys((*withheld, *refused))
    above = max((rank for _, rank in own.passed), default=0) + 1  # a session's file can state any rank
    dropped = [("".join(f"[{c}]" if c in "*?[" else c for c in name), above) for name in names]
    asked = [name for name in withheld if any(name == each and rank for each, rank in own.passed)]
    notices = [f"{name} is withheld by the mandate" for name in dict.fromkeys((*asked, *refused))]
    notices += [f"{name} is set by the mandate" for name in pinned if kept.get(name, pinned[name]) != pinned[name]]
    return Environment(own.passed, (*own.dropped, *dropped), {**mandate.fixed, **kept, **pinned}), notices


def check_delivery(
    delivery: "Delivery", mandate: Environment, files: Files, context: Context, outside: Mapping[str, str]
) -> None:
    """A delivery must not bring in what the mandate keeps out."""
    from enforcer.features.secrets.references import COMMAND, ENV, FILE
    from enforcer.features.secrets.section import IN_ENV

    secret, problem = delivery.secret, ""
    source = secret.location if secret.kind == ENV else secret.fallback
    hidden = [pattern for pattern in files.patterns[HIDE] if pattern.held_by]
    if delivery.deliver == IN_ENV and _drops(mandate, delivery.variable, ""):
        problem = f"withholds {delivery.variable}"
    elif (value := outside.get(source)) and _drops(mandate, source, value):
        problem = f"withholds {source}"
    elif secret.kind == FILE and GlobSet(hidden).match(context.resolve(secret.location)):
        problem = f"hides {secret.location}"
    elif secret.kind == COMMAND and (hidden or mandate.dropped):
        problem = "hides files or variables, which a command outside the sandbox could read"
    if problem:
        raise PolicyError(f"the secret {delivery.name} cannot be delivered: the mandate {problem}")


def _drops(environment: Environment, name: str, value: str) -> bool:
    return bool(environment.apply({name: value})[1])
