"""A run's package providers under a mandate. They work outside the sandbox, on names that the sandbox chooses."""

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.files.rules import HIDE
from enforcer.core.policy.model import Policy
from enforcer.core.policy.network.intersect import is_named
from enforcer.features.gateway.section.values import origin
from enforcer.features.packages.section.section import Packages


def check_providers(packages: Packages, mandate: Policy) -> None:
    """Raise PolicyError if the mandate does not allow a provider. To leave it out would let its packages pass."""
    for provider in packages.providers:
        problem = ""
        if provider.command and (mandate.files.patterns[HIDE] or mandate.environment.dropped):
            problem = "hides files or variables, which a command outside the sandbox could read"
        elif provider.relocated and mandate.network:
            place = origin(provider.base_url)
            problem = "" if is_named(place.host, place.port, mandate.network) else f"does not name {place.root}"
        if problem:
            raise PolicyError(f"the package provider {provider.name} cannot be used: the mandate {problem}")
