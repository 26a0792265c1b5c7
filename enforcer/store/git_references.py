"""Files that git's own configuration names: those it includes, and a folder of hooks."""

import os
from collections.abc import Iterator, Mapping

from enforcer import paths
from enforcer.store.repository import Repository, read_regular

_MAX_FILES = 100
_MAX_BYTES = 1 << 20


class GitReferences:
    def __init__(self, home: str, environment: Mapping[str, str], repository: Repository | None) -> None:
        self._home = home
        self._repository = repository
        config = environment.get("XDG_CONFIG_HOME") or f"{home}/.config"
        self._users = [f"{home}/.gitconfig", f"{config}/git/config"]

    def user_includes(self) -> list[str]:
        """Git stops if it cannot read one of these."""
        return [path for config in self._users for key, path in self._named_by(config) if key == "path"]

    def trusted(self) -> list[str]:
        """What git will run or obey in this repository."""
        local = [f"{self._repository.common_dir}/config"] if self._repository else []
        return [path for config in (*self._users, *local) for _, path in self._named_by(config)]

    def _named_by(self, config: str, seen: set[str] | None = None) -> Iterator[tuple[str, str]]:
        seen = {config} if seen is None else seen
        content = read_regular(paths.resolve(config), _MAX_BYTES)
        if b"path" not in content.lower():
            return
        section = ""
        for line in os.fsdecode(content).splitlines():
            if line.lstrip().startswith("["):
                section, _, line = line.strip().lstrip("[").partition("]")
                section = section.lower()
            key, _, value = (part.strip() for part in line.partition("="))
            value = value.split('"')[1] if value.count('"') > 1 else value.split("#")[0].split(";")[0].strip()
            value = self._home + value[1:] if value.startswith("~/") else value
            if value and key.lower() == "path" and section.startswith("include"):
                included = os.path.normpath(os.path.join(paths.parent(config), value))
                if included not in seen and len(seen) < _MAX_FILES:
                    seen.add(included)
                    yield "path", included
                    yield from self._named_by(included, seen)
            elif value and key.lower() == "hookspath" and section == "core" and self._repository:
                hooks = os.path.normpath(os.path.join(self._repository.root, value))
                if not paths.within(self._repository.root, hooks) and not paths.within(hooks, "/dev"):
                    yield "hookspath", hooks
