"""What a checkout's commits hold, read without running git.

Invariants: the repository is hostile. Work is bounded by the reader's budget, and what cannot be read is not committed.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from enforcer.core.git import refs
from enforcer.core.git.objects import ObjectStores
from enforcer.core.git.repository import Repository
from enforcer.core.git.unpack import ObjectReader

# While one of these operations is unfinished, the checkout has files from its commit too.
_INCOMING = (b"MERGE_HEAD", b"CHERRY_PICK_HEAD", b"REBASE_HEAD")
_EXAMPLE_WORDS = (b"example", b"sample", b"template", b"tmpl", b"tpl", b"dist", b"default")
_TREE = b"40000"
_ENTRY_COST = 32
_MAX_PATH = 4096

Tree = dict[bytes, tuple[bytes, bytes]]  # by name: the mode and the id


class Commits:
    """The commits that a checkout is on, and their history. Paths are relative to the checkout."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._reader = ObjectReader(ObjectStores(repository.common_dir))
        self._trees: dict[bytes, Tree] = {b"": {}}

    @cached_property
    def head(self) -> bytes:
        return refs.resolve(self._repository, b"HEAD")

    def hold(self, path: str, ids: Collection[bytes]) -> bool:
        """Whether HEAD, or a commit that is being merged into it, has one of these objects at a path."""
        directory, _, name = os.fsencode(path).rpartition(b"/")
        for root in self._roots:
            tree = dict(self._down_to(root, directory)).get(directory, {})
            if name in tree and tree[name][1] in ids:
                return True
        return False

    def places(self, ids: Collection[bytes], near: Iterable[str]) -> list[tuple[bytes, str]]:
        """Return the paths at which these objects are committed.

        That is anywhere in HEAD, and under an example's name in its history, in or above the directories ``near``.
        """
        directories = [os.fsencode(directory) for directory in near]
        found, seen = set(), set()
        pending = [(b"", self._header(self.head, b"tree"))]
        for prefix, tree in pending:
            for name, (mode, entry) in self._tree(tree).items():
                if not self._reader.charge(len(prefix)):
                    break
                if mode == _TREE and entry not in seen and len(prefix + name) < _MAX_PATH:
                    seen.add(entry)
                    pending.append((prefix + name + b"/", entry))
                elif entry in ids:
                    found.add((entry, prefix + name))
        history = Commits(self._repository)  # with a budget of its own
        found.update(place for place in history._past_examples(directories) if place[0] in ids)
        return sorted((entry, os.fsdecode(path)) for entry, path in found)

    def _past_examples(self, directories: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        commit, seen = self.head, set()
        while commit and (root := self._header(commit, b"tree")):
            for prefix, tree in (step for directory in directories for step in self._down_to(root, directory)):
                if not self._reader.charge(_ENTRY_COST):
                    return
                if id(tree) not in seen:
                    seen.add(id(tree))
                    examples = (name for name in tree if is_example_name(name))
                    yield from ((tree[name][1], os.path.join(prefix, name)) for name in examples)
            commit = self._header(commit, b"parent")

    @cached_property
    def _roots(self) -> list[bytes]:
        tips = (self.head, *(refs.resolve(self._repository, name) for name in _INCOMING))
        return [self._header(commit, b"tree") for commit in tips if commit]

    def _down_to(self, root: bytes, directory: bytes) -> Iterator[tuple[bytes, Tree]]:
        """Yield the path and the entries of each tree from the root to a directory, as far as they exist."""
        prefix, tree = b"", self._tree(root)
        yield prefix, tree
        for name in directory.split(b"/"):
            if name not in tree or tree[name][0] != _TREE:
                return
            prefix, tree = os.path.join(prefix, name), self._tree(tree[name][1])
            yield prefix, tree

    def _header(self, commit: bytes, key: bytes) -> bytes:
        """Return the id of a commit's tree or first parent, or nothing."""
        for line in self._reader.read(commit)[:256].split(b"\n")[:2] if commit else ():
            value = line.removeprefix(key + b" ")
            if value != line and len(value) == 2 * len(commit) and not value.strip(b"0123456789abcdef"):
                return bytes.fromhex(value.decode())
        return b""

    def _tree(self, tree: bytes) -> Tree:
        if tree not in self._trees:
            content, at = self._reader.read(tree), 0
            entries = self._trees[tree] = {}
            while 0 <= (end := content.find(b"\0", at)) < len(content) - len(tree) and self._reader.charge(_ENTRY_COST):
                mode, _, name = content[at:end].partition(b" ")
                at = end + 1 + len(tree)
                entries[name] = (mode, content[end + 1 : at])
        return self._trees[tree]


def is_example_name(name: bytes) -> bool:
    return any(map(name.lower().__contains__, _EXAMPLE_WORDS))
