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
    keys: Mapping[str, str]  # by provider
    stamps: Mapping[str, object]  # by provider: changes when its program does
    environment: Mapping[str, str]  # for a program
    company: UpstreamProxy | None
    trust: "Callable[[], ssl.SSLContext]"


class Provider:
    def __init__(self, settings: PackageProvider, provider_config: ProviderConfig) -> None:
        self.settings, self.provider_config = settings, provider_config
        self.key = provider_config.keys.get(settings.name, "")

    async def check(self, packages: list[Package]) -> Found:
        raise NotImplementedError


def field(holder: Any, key: str, kind: type[T]) -> T:
    """Empty if it is absent or null. One of another type is an error, so that garbage never reads as clean."""
    value = holder.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise TypeError(key)
    return value
