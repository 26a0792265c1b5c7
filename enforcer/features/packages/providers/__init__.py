"""One module for each type of provider, whose class is its ``PROVIDER``. Any exception from ``check`` is a failure."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from enforcer.core.policy.network.upstream_proxy import UpstreamProxy
from enforcer.features.packages.findings import Finding
from enforcer.features.packages.package import Package
from enforcer.features.packages.section.providers import PackageProvider

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")
Found = dict[Package, list[Finding]]  # a package that is left out has not been checked

MAX_ANSWER = 16 << 20
MAX_PAGES = 20


class ProviderConfig(NamedTuple):
    """What the providers need from the supervisor."""

    keys: Mapping[str, str]  # by provider
    stamps: Mapping[str, object]  # by provider: changes when its program does
    environment: Mapping[str, str]  # for a program
    upstream_proxy: UpstreamProxy | None
    trust: "Callable[[], ssl.SSLContext]"


class Provider:
    """A source of findings."""

    def __init__(self, settings: PackageProvider, provider_config: ProviderConfig) -> None:
        self.settings, self.provider_config = settings, provider_config
        self.key = provider_config.keys.get(settings.name, "")

    async def check(self, packages: list[Package]) -> Found:
        """Return each package's findings. A package that is left out has not been checked."""
        raise NotImplementedError


def field(holder: Any, key: str, kind: type[T]) -> T:
    """Return a field of an answer, or an empty value if it is absent or null.

    A value of another type is an error, so that garbage never reads as clean.
    """
    value = holder.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise TypeError(key)
    return value
