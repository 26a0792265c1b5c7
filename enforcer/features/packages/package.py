"""A package's name and version, and how to read them from the path of its archive.

- Paths are hostile. A path with an invalid name or version, or with two readings, identifies no package.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import InvalidVersion, Version

from enforcer.features.packages.section.rules import NPM, PYPI, is_name

_SEMVER = re.compile(r"v?(\d+\.\d+\.\d+(?:-?[0-9A-Za-z][0-9A-Za-z.-]*)?)(?:\+[0-9A-Za-z.-]+)?", re.ASCII)
_GITHUB = re.compile(r"download/(@[^/]+/[^/]+)/([^/]+)/[0-9a-f]{40,64}")
_SDISTS = (".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".tbz", ".tar")
_MAX_VERSION = 128


class Package(NamedTuple):
    """One version of an npm or PyPI package."""

    ecosystem: str
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.ecosystem}:{self.name}@{self.version}"

    @property
    def public(self) -> "Package":
        """The release that a local build, such as 2.1+cpu, was made from, and whose flaws it has."""
        return self._replace(version=self.version.partition("+")[0])

    @property
    def key(self) -> "Package":
        """The form in which packages are compared: equal for 1.0 and 1.0.0, which Python takes for one version."""
        return self._replace(version=canonicalize_version(self.version)) if self.ecosystem == PYPI else self

    @property
    def purl(self) -> str:
        return f"pkg:{self.ecosystem}/{quote(self.name)}@{quote(self.version, safe='')}"


def folded(ecosystem: str, name: str) -> str:
    """Return a name in the form in which rules and scopes compare names."""
    return canonicalize_name(name) if ecosystem == PYPI else name.lower()


def named(ecosystem: str, name: object, version: object) -> Package | None:
    """Return the package, or None unless its name and version are valid.

    npm's names keep their case, since some old names differ by nothing else.
    """
    if not (isinstance(name, str) and isinstance(version, str) and is_name(name) and len(version) <= _MAX_VERSION):
        return None
    if ecosystem == NPM:
        return Package(NPM, name, found[1]) if (found := _SEMVER.fullmatch(version)) else None
    try:
        return Package(PYPI, canonicalize_name(name, validate=True), str(Version(version)))
    except ValueError:
        return None


def npm_archive(segments: Sequence[str]) -> Package | None:
    """Return the package of a path that ends in ``[@scope/]name/-/[@scope/]name-version.tgz``, or a variation."""
    if found := _GITHUB.fullmatch("/".join(segments[-5:])):
        return named(NPM, found[1], found[2])
    if len(segments) < 3 or not segments[-1].endswith(".tgz"):
        return None
    *above, filename = segments
    if above[-2] == "-" and filename.endswith(f"-{above[-1]}.tgz"):  # Gitea has a directory for the version
        above.pop()
    repeated = above.pop() if above[-1].startswith("@") else ""
    if len(above) < 2 or above.pop() not in ("-", "download"):  # the second is cnpm's
        return None
    base = above.pop()
    scope = above[-1] if above and above[-1].startswith("@") else ""
    if repeated not in ("", scope) or not filename.startswith(f"{base}-"):
        return None
    return named(NPM, f"{scope}/{base}" if scope else base, filename[len(base) + 1 : -len(".tgz")])


def python_archive(filename: str) -> Package | None:
    """Return the package of a wheel's or an sdist's name, if the name has just one reading."""
    if filename.endswith(".whl"):
        parts = filename.split("-")
        return named(PYPI, parts[0], parts[1].replace("_", "-")) if len(parts) in (5, 6) else None
    suffix = next((sdist for sdist in _SDISTS if filename.endswith(sdist)), None)
    if suffix is None or len(filename) > 300:
        return None
    # An old sdist may have hyphens in both halves, so "a-1-2" could be two packages. Only its index can tell.
    stem = filename.removesuffix(suffix)
    cuts = (at for at, char in enumerate(stem) if char == "-")
    readings = [found for at in cuts if (found := named(PYPI, stem[:at], stem[at + 1 :]))]
    return readings[0] if len(readings) == 1 else None


def listed_archive(project: str, filename: str) -> Package | None:
    """Return the package of a file on the index page of ``project``."""
    if found := python_archive(filename):
        return found
    stem = next((filename.removesuffix(sdist) for sdist in _SDISTS if filename.endswith(sdist)), "")[:300]
    cuts = (at for at, char in enumerate(stem) if char == "-" and folded(PYPI, stem[:at]) == folded(PYPI, project))
    return next((named(PYPI, project, stem[at + 1 :]) for at in cuts), None)


def order(ecosystem: str, version: str) -> tuple[object, ...] | None:
    """Return a key that sorts the versions of one ecosystem, or None for a version that is not valid."""
    if ecosystem == PYPI:
        try:
            return (Version(version[:_MAX_VERSION]),)
        except InvalidVersion:
            return None
    if not (found := re.fullmatch(r"v?(\d+)\.(\d+)\.(\d+)-?([^+]*).*", version[:_MAX_VERSION], re.ASCII)):
        return None
    early = [(0, int(part), "") if part.isdecimal() else (1, 0, part) for part in found[4].split(".")]
    return int(found[1]), int(found[2]), int(found[3]), not found[4], early


def first_after(package: Package, versions: Sequence[str]) -> str:
    """Return the lowest of ``versions`` that is above the package's, or nothing."""
    own = order(package.ecosystem, package.version)
    later = [
        (rank, version) for version in versions if (rank := order(package.ecosystem, version)) and own and rank > own
    ]
    return min(later)[1] if later else ""
