"""The packages that a project's lock files hold. The text is hostile: what cannot be read excuses nothing."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from enforcer.core.base.text import decode_text
from enforcer.core.policy.load import toml
from enforcer.features.packages.package import Package, named
from enforcer.features.packages.section.rules import NPM, PYPI

Entries = Iterator[tuple[object, object]]  # names and versions

# No YAML parser, whose aliases can blow a small file up: these lines have one shape each.
_PNPM_KEY = re.compile(r"  ['\"]?/?((?:@[^/@\s]+/)?[^/@\s]+)[@/](\d[^\s(_:'\"]*)")
_YARN_HEAD = re.compile(r'"?(@?[^@\s"]+)@(?:npm:(@?[^@\s",]+)@)?')
_YARN_VERSION = re.compile(r'  version:? "?([^"\s]+)')
_PIN = re.compile(r"\s*+([\w.-]++)\s*+(?:\[[^\]]*+\])?\s*+===?\s*+([^\s;,\\#]+)")


def locked(files: Iterable[tuple[str, bytes]]) -> frozenset[Package]:
    """Return the ``key`` of each package that the lock files hold. ``files`` are base names with contents."""
    found: set[Package] = set()
    for name, content in files:
        ecosystem, read = _READERS.get(name, (PYPI, _requirements))
        try:
            text = decode_text(content)
            found |= {package.key for entry in read(text) if (package := named(ecosystem, *entry))}
        except (ValueError, TypeError, AttributeError, RecursionError):
            continue
    return frozenset(found)


def _npm(text: str) -> Entries:
    document = json.loads(text)
    for path, entry in document.get("packages", {}).items():
        if "node_modules/" in path:  # an alias states its real name
            yield entry.get("name") or path.rpartition("node_modules/")[2], entry.get("version")
    yield from _nested(document)


def _nested(holder: Any) -> Entries:
    for name, entry in holder.get("dependencies", {}).items():
        version = str(entry.get("version"))
        yield version[4:].rpartition("@")[::2] if version.startswith("npm:") else (name, version)
        yield from _nested(entry)


def _pnpm(text: str) -> Entries:
    inside = False
    for line in text.splitlines():
        if line[:1].strip():
            inside = line.rstrip() == "packages:"
        elif inside and (found := _PNPM_KEY.match(line)):
            yield found[1], found[2]


def _yarn(text: str) -> Entries:
    name = None
    for line in text.splitlines():
        if line[:1].strip():
            name = (head[2] or head[1]) if (head := _YARN_HEAD.match(line)) else None
        elif found := _YARN_VERSION.match(line):
            yield name, found[1]


def _toml(text: str) -> Entries:
    document = toml.loads(text)
    for entry in (*document.get("package", ()), *document.get("packages", ())):
        source = entry.get("source", {})
        if not source or "registry" in source or source.get("type") == "legacy":
            yield entry.get("name"), entry.get("version")


def _requirements(text: str) -> Entries:
    return ((found[1], found[2]) for line in text.splitlines() if (found := _PIN.match(line)))


_READERS: dict[str, tuple[str, Callable[[str], Entries]]] = {
    **dict.fromkeys(("package-lock.json", "npm-shrinkwrap.json"), (NPM, _npm)),
    "pnpm-lock.yaml": (NPM, _pnpm),
    "yarn.lock": (NPM, _yarn),
    **dict.fromkeys(("uv.lock", "poetry.lock", "pylock.toml"), (PYPI, _toml)),
}
