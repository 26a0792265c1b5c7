"""Go. What `go env -w` has saved reaches the sandbox as variables."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from enforcer.features.toolchains.findings import GO, Findings
from enforcer.features.toolchains.host_config import HostConfig, text_of
from enforcer.features.toolchains.urls import masked

_KEPT = ("GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE", "GOTOOLCHAIN")
_KEYWORDS = ("", "direct", "off")
_VERSION_MANAGERS = (".asdf/installs/golang/*/go", ".local/share/mise/installs/go/*", "sdk/go*")


def go(host_config: HostConfig, findings: Findings) -> None:
    """Add Go's root, proxies and checksum database, and the variables that name them."""
    roots = list(_roots(host_config))
    findings.reads += roots[:1]
    sources = (f"{root}/{name}" for root in roots for name in ("go.env", "src/cmd/go/internal/cfg/cfg.go"))
    built_in, defaults = host_config.first(sources, _settings) or ("", {})
    saved = host_config.environment.get("GOENV") or f"{host_config.directory('XDG_CONFIG_HOME', '.config')}/go/env"
    settings = {name: (value, built_in) for name, value in defaults.items()}
    if saved != "off":
        found = host_config.read(saved, _settings, findings.notices) or {}
        settings |= {name: (value, saved) for name, value in found.items()}
    settings |= {name: (value, name) for name in _KEPT if (value := host_config.environment.get(name))}
    for name, (value, named_by) in settings.items():
        if name == "GOPROXY":
            value = _proxies(value, named_by, named_by == built_in, findings)
        elif name == "GOSUMDB" and value.strip() not in _KEYWORDS:
            key, _, url = value.partition(" ")
            url = findings.add(GO, url or f"https://{key.partition('+')[0]}", named_by, downloads=())
            value = f"{key} {url}" if " " in value else key
        if named_by != built_in:
            findings.variables[name] = value


def _proxies(listing: str, named_by: str, built_in: bool, findings: Findings) -> str:
    """Add the proxies, and return the list as the sandbox may see it. ``direct`` may mean any host, so opens none."""
    kept = []
    for entry, separator in _entries(listing):
        if entry not in _KEYWORDS:
            entry = findings.add(GO, entry if ":/" in entry else f"https://{entry}", named_by, () if built_in else None)
        if entry:
            kept.append(entry + separator)
    return "".join(kept) or "off"


def _entries(listing: str) -> list[tuple[str, str]]:
    return [(entry.strip(), separator) for entry, separator in re.findall(r"([^,|]+)([,|]?)", listing)]


def _roots(host_config: HostConfig) -> Iterator[str]:
    for root in (*filter(None, [host_config.environment.get("GOROOT")]), *host_config.installations("go")):
        if host_config.matching(root, "src/runtime"):
            yield root
    for pattern in _VERSION_MANAGERS:  # whose programs on PATH are only shims
        yield from host_config.matching(host_config.home, pattern)


def _settings(file: BinaryIO) -> dict[str, str]:
    """Read the settings in a file of variables, or in Go's source, which held the defaults before 1.21."""
    text = text_of(file)
    pairs = re.findall(r'envOr\("(GO\w+)", "([^"]+)"\)', text) or re.findall(r"^(GO\w+)=(.+)$", text, re.MULTILINE)
    found = {name: value for name, value in pairs if name in _KEPT}
    if "GOPROXY" in found:
        found["GOPROXY"] = "".join(masked(entry) + separator for entry, separator in _entries(found["GOPROXY"]))
    if "GOSUMDB" in found:
        found["GOSUMDB"] = " ".join(map(masked, found["GOSUMDB"].split()))
    return found
