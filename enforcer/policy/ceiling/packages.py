"""A run's package providers under a mandate. They work outside the sandbox, on names that the sandbox chooses."""

from enforcer.errors import PolicyError
from enforcer.policy.ceiling.network import is_named
from enforcer.policy.files import HIDE
from enforcer.policy.model import Policy
from enforcer.policy.packages import Packages
from enforcer.policy.route_keys import origin


def check_providers(packages: Packages, ceiling: Policy) -> None:
    """To leave one out would let its packages pass, so the run is refused."""
    for provider in packages.providers:
        problem = ""
        if provider.command and (ceiling.files.patterns[HIDE] or ceiling.environment.dropped):
            problem = "hides files or variables, which a command outside the sandbox could read"
        elif provider.relocated and ceiling.network:
            place = origin(provider.base_url)
            problem = "" if is_named(place.host, place.port, ceiling.network) else f"does not name {place.root}"
        if problem:
            raise PolicyError(f"the package provider {provider.name} cannot be used: the mandate {problem}")
