"""Facts about the git repository around a workspace, read without running git.

An earlier run may have written anything here, and git would run what its config names.

So files are read as regular files of bounded size, and a ``.git`` file counts only if its git directory points back.
"""

import os
import stat

from enforcer.core.base import paths
from enforcer.core.base.safe_fs import read_regular
from enforcer.core.startup.light import NamedTuple

_MAX_POINTER = 1 << 16
_MAX_TRACKED = 1 << 20


class Repository(NamedTuple):
    """The directories of one git checkout."""

    root: str
    git_dir: str  # holds the index
    common_dir: str  # holds objects, hooks and config; differs from git_dir in a linked worktree


def enclosing(workspace: str, home: str) -> Repository | None:
    """Return the nearest repository.

    A repository above the workspace that spans the home directory is dotfiles, and is ignored.
    """
    owner = os.stat(workspace).st_uid
    for root in paths.lineage(workspace):
        if root != workspace and paths.within(home, root):
            break
        marker = paths.child(root, ".git")
        try:
            status = os.lstat(marker)
        except OSError:
            continue
        if root != workspace and status.st_uid != owner:
            break
        if stat.S_ISDIR(status.st_mode):
            return Repository(root, marker, marker)
        return _linked(root, marker)
    return None


def _linked(root: str, marker: str) -> Repository | None:
    """Follow a ``.git`` file, but only to a directory that points back: a forged file would earn a grant."""
    git_dir = _follow(root, read_regular(marker, _MAX_POINTER).removeprefix(b"gitdir:"))
    if paths.base(paths.parent(git_dir)) == "worktrees":
        common_dir = paths.parent(paths.parent(git_dir))
        # Any directory may be called worktrees, and a workspace in one can point back at itself.
        if _follow(git_dir, read_regular(f"{git_dir}/gitdir", _MAX_POINTER)) == marker and _is_git_dir(common_dir):
            return Repository(root, git_dir, common_dir)
    for line in read_regular(f"{git_dir}/config", _MAX_POINTER).splitlines():  # a submodule
        key, _, value = line.partition(b"=")
        if key.strip() == b"worktree" and _follow(git_dir, value) == root:
            return Repository(root, git_dir, git_dir)
    return None


def _is_git_dir(path: str) -> bool:
    return os.path.isfile(f"{path}/HEAD") and os.path.isdir(f"{path}/objects") and os.path.isdir(f"{path}/refs")


def _follow(start: str, pointer: bytes) -> str:
    return paths.resolve(os.path.join(start, os.fsdecode(pointer.replace(b"\0", b"").strip())))


class TrackedContent:
    """A test of whether a file holds exactly what git tracks for it.

    An index entry's times and size can be forged, but its object id cannot without knowing the content.
    """

    def __init__(self, home: str) -> None:
        self._home = home
        self._indexes: dict[str, bytes] = {}

    def holds(self, path: str) -> bool:
        repository = enclosing(paths.parent(path), self._home)
        if repository is None or not (index := self._index(repository.git_dir)):
            return False
        content = read_regular(path, _MAX_TRACKED)
        if not content and os.lstat(path).st_size:
            return False
        import hashlib

        name = os.fsencode(os.path.relpath(path, repository.root)) + b"\0"
        for blob in {content, content.replace(b"\r\n", b"\n")}:
            for algorithm in ("sha1", "sha256"):
                object_id = hashlib.new(algorithm, b"blob %d\0%s" % (len(blob), blob), usedforsecurity=False).digest()
                if _has_entry(index, object_id, name):
                    return True
        return False

    def _index(self, git_dir: str) -> bytes:
        if git_dir not in self._indexes:
            self._indexes[git_dir] = read_regular(f"{git_dir}/index", 1 << 30)
        return self._indexes[git_dir]


def _has_entry(index: bytes, object_id: bytes, name: bytes) -> bool:
    """Whether the index has an entry with this object id and name.

    An entry is the id, two bytes of flags and the name, of which version 4 stores only the end.
    """
    at = index.find(object_id)
    while at >= 0:
        rest = index[at + len(object_id) + 2 :][: len(name) + 4]
        if rest.startswith(name) or (index[7] == 4 and name.endswith(rest[1:].partition(b"\0")[0] + b"\0")):
            return True
        at = index.find(object_id, at + 1)
    return False
