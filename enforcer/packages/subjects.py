"""What a request to a registry's server asks for, going by its path, and how far that registry is trusted."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from enforcer.packages.identity import Package, folded, npm_archive, python_archive
from enforcer.policy.package_rules import NPM, PYPI, is_name
from enforcer.policy.packages import FULL, LOCAL_ONLY, OTHER, PackageRegistry, server_key

ARCHIVE, CORE_METADATA, PACKUMENT, PROJECT_PAGE, SERVICE, FOREIGN = range(6)
Server = tuple[str, int]


class Subject(NamedTuple):
    kind: int
    registries: tuple[PackageRegistry, ...]  # that it may belong to
    package: Package | None = None
    name: str = ""  # of a project page


def archive_at(registries: Sequence[PackageRegistry], server: Server, path: Sequence[str]) -> Subject | None:
    """``path`` has no encoded slash left in it."""
    filename = path[-1].removesuffix(".metadata") if path else ""
    if (owners := _nearest(registries, NPM, server, path)) and (package := npm_archive(path)):
        return Subject(ARCHIVE, owners, package)
    if "-" in path[-3:-1]:  # npm's layout, with names that disagree
        return None
    if (owners := _nearest(registries, PYPI, server, path)) and (package := python_archive(filename)):
        return Subject(ARCHIVE if filename == path[-1] else CORE_METADATA, owners, package)
    return None


def page_at(registries: Sequence[PackageRegistry], server: Server, path: Sequence[str]) -> Subject | None:
    """Its answer has yet to prove that it is text."""
    here = (each for each in registries if each.ecosystem and server_key(*each.place[1:3]) == server)
    for registry in sorted(here, key=lambda each: -len(each.place.path)):
        base = registry.place.path
        if tuple(path[: len(base)]) != base:
            continue
        rest = path[len(base) :]
        if registry.ecosystem == OTHER:
            return Subject(FOREIGN, (registry,))
        if not rest or (registry.ecosystem == NPM and rest[0] == "-"):
            return Subject(SERVICE, (registry,))
        if registry.ecosystem == PYPI and list(rest[1:]) in ([], ["index.html"]):
            return Subject(PROJECT_PAGE, (registry,), name=rest[0])
        length = 1 + rest[0].startswith("@")
        if registry.ecosystem == NPM and len(rest) <= length + 1 and is_name("/".join(rest[:length])):
            return Subject(PACKUMENT, (registry,))
    if len(path) > 2 and path[-1] == "json" and "pypi" in path[-4:-2]:  # the older API, which Poetry reads
        return Subject(SERVICE, owners) if (owners := _nearest(registries, PYPI, server, path)) else None
    return None


def _nearest(
    registries: Sequence[PackageRegistry], ecosystem: str, server: Server, path: Sequence[str]
) -> tuple[PackageRegistry, ...]:
    """Of those that use the server, the ones whose own path is most like this."""
    scored = [
        (_shared(place.path, path), tuple(path[: len(place.path)]) == place.path, registry)
        for registry in registries
        if registry.ecosystem == ecosystem
        for place in (registry.place, *registry.downloads)
        if server_key(place.host, place.port) == server
    ]
    best = max((each[:2] for each in scored), default=None)
    return tuple(dict.fromkeys(each[2] for each in scored if each[:2] == best))


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many leading segments they have in common."""
    pairs = list(zip(one, other, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def in_scopes(registry: PackageRegistry, package: Package) -> bool:
    name = folded(package.ecosystem, package.name)
    scopes = (folded(package.ecosystem, each) for each in registry.scopes)
    return any(fnmatchcase(name, each) or name.startswith(each.rstrip("/") + "/") for each in scopes)


def trust_for(package: Package, owners: Sequence[PackageRegistry], registries: Sequence[PackageRegistry]) -> str:
    """Where it is in doubt, a package is neither excused nor named to a public provider."""
    trusts = {each.trust if not each.scopes or in_scopes(each, package) else FULL for each in owners}
    trust = trusts.pop() if len(trusts) == 1 else LOCAL_ONLY
    private = any(in_scopes(each, package) for each in registries if each.ecosystem in ("", package.ecosystem))
    return LOCAL_ONLY if private and trust == FULL else trust
