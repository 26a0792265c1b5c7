"""Bring the user's settings, instructions and extensions into a project's folder. Nothing goes the other way."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase

from enforcer.core.git.repository import read_regular
from enforcer.features.agents import settings_files as documents
from enforcer.features.agents.agent import Agent, Routed
from enforcer.features.agents.safe_dir import Folder, listing
from enforcer.features.agents.state import Ledger

_MAX_COPY = 1 << 20  # a larger file is linked


def originals(agent: Agent) -> list[str]:
    """What an unconfined start obeys. It may lie in a workspace: many keep it in a repository of dotfiles."""
    folders = (pattern.removesuffix("/*") for pattern in agent.shared if "*" not in pattern.removesuffix("/*"))
    named = map(agent.own_path, (*agent.settings, *agent.executed, *folders))
    entries = (path for name, path in shared_entries(agent) if os.path.islink(path) or not is_in_folder(agent, name))
    return list(dict.fromkeys((*named, *entries)))


def is_in_folder(agent: Agent, name: str) -> bool:
    """One that is shared as a whole."""
    return f"{name.rpartition('/')[0]}/*" in agent.shared


def shared_entries(agent: Agent) -> Iterator[tuple[str, str]]:
    """Each one's name in the project's folder, and the user's path."""
    for pattern in agent.shared:
        above, _, wanted = pattern.rpartition("/")
        for entry in listing(agent.own_path(above)):
            name = f"{above}/{entry}".lstrip("/")
            matches = fnmatchcase(entry, wanted) and (wanted.startswith(".") or not entry.startswith("."))
            if matches and name not in agent.settings and agent.is_users(path := agent.own_path(name)):
                yield name, path


class Furnishing:
    def __init__(self, agent: Agent, ledger: Ledger, is_hidden: Callable[[str], bool]) -> None:
        self._agent = agent
        self._ledger = ledger
        self._is_hidden = is_hidden
        self._folder = Folder(agent.folder)

    def share(self) -> None:
        """Files are copied, because some agents pass over a symlink to one."""
        agent, placed = self._agent, []
        for name, path in shared_entries(agent):
            if name == agent.instructions()[0] or not os.path.exists(path) or self._is_hidden(path):
                continue
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_COPY:
                self._folder.write(name, self._read(path), 0o600 | status.st_mode & 0o100)
            else:
                self._folder.link(name, path)
            placed.append(name)
        for above in agent.mirrored:
            for name in (f"{above}/{entry}" for entry in listing(agent.own_path(above)) if entry != agent.name):
                self._folder.link(name, agent.own_path(name))
                placed.append(name)
        for name in set(self._ledger.load(self._ledger.project).get("shared", ())).difference(placed):
            self._folder.remove(name)
        self._ledger.update(self._ledger.project, "shared", placed)

    def instruct(self, guide: str) -> None:
        name, own = self._agent.instructions()
        text = next(filter(None, map(self._read, own)), b"")
        self._folder.write(name, text + b"\n\n" * bool(text) + guide.encode())

    def configure(self, routes: Mapping[str, Routed], logged_in: bool) -> Iterator[str]:
        """The user's keys win, and what was chosen inside stays. Yields notices."""
        for name in self._agent.settings:
            path = self._agent.own_path(name)
            if documents.parse(name, self._read(path)) is None:
                yield f"{path} cannot be parsed, so {self._agent.name} runs without those settings"
            own = {} if self._is_hidden(path) else self._agent.confined_settings(name, routes, logged_in)
            leaves = dict(documents.leaves(own))
            before, document = self._folder.document(name), self._folder.document(name)
            for keys in self._ledger.load(self._ledger.project).get(f"keys {name}", ()):
                if keys and documents.table(document, *keys) == {}:
                    documents.remove(document, keys)
            for keys, value in leaves.items():
                if value != {} or not documents.table(document, *keys):
                    documents.put(document, keys, value)
            if document != before:
                self._folder.save(name, document)
            self._ledger.update(self._ledger.project, f"keys {name}", list(map(list, leaves)))

    def _read(self, path: str) -> bytes:
        usable = self._agent.is_users(path) and not self._is_hidden(path)
        return read_regular(os.path.realpath(path), documents.MAX_BYTES) if usable else b""
