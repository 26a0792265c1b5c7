"""Find a workspace's repositories, and ask git for the state of each. Whatever git prints is the sandbox's text.

- At most MAX_KEPT bytes of a command's output are kept, and its hash covers all of it.
- Hidden files are excluded from the status and the diff.
- A repository that git cannot read counts as changed.
"""

import hashlib
import json
import os
import select
import stat
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from enforcer.core.base import paths
from enforcer.core.base.text import shorten
from enforcer.core.linux import mount

MAX_KEPT = 8 << 20  # of one command's output; its hash covers all of it
MAX_HASHED = 100 << 20  # of one untracked file

State = dict[str, Any]

# Git may start no program, and gives up at some that fail. These keep it from trying, and from looking elsewhere.
_SETTINGS = {
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
    "core.untrackedCache": "false",
    "core.preloadIndex": "false",
    "core.trustctime": "true",
    "core.checkStat": "default",
    "index.threads": "1",
}
_NO_FILTER = {"clean": "", "process": "", "required": "false"}
# To look inside a submodule git would start another git. Each has a record of its own instead.
_COMMON = ("--no-renames", "--ignore-submodules=dirty")
_STATUS = ("status", "--porcelain=v1", "-z", "--untracked-files=all", *_COMMON)
_DIFF = ("diff-index", "--patch", "--binary", "--full-index", "--no-ext-diff", "--no-textconv", *_COMMON)


class Output(NamedTuple):
    """What one git command printed, and its status."""

    data: bytes  # the first MAX_KEPT bytes
    size: int
    sha256: str
    complaint: str
    status: int = 0

    def records(self) -> list[str]:
        """Return the complete records of output that ends each with a NUL."""
        return os.fsdecode(self.data).split("\0")[:-1]


class Git(Protocol):
    """A way to run git and hash files without reaching the ``hidden`` paths."""

    hidden: list[str]

    def run(self, root: str, arguments: Sequence[str], settings: Mapping[str, str]) -> Output: ...

    def hash_files(self, root: str, names: Sequence[str]) -> dict[str, str | None]: ...


class _UnreadableRepositoryError(Exception):
    """A git command failed on a repository."""


def collect(out: int, err: int, interrupt: int) -> Output | None:
    """Read a command's two pipes to their ends, in bounded memory. None if ``interrupt`` is readable first."""
    data, size, digest, complaint = bytearray(), 0, hashlib.sha256(), b""
    poll, waiting = select.poll(), 2
    for fd in (out, err, interrupt):
        poll.register(fd, select.POLLIN)
    while waiting:
        for fd, _ in poll.poll():
            if fd == interrupt:
                return None
            if not (chunk := os.read(fd, 1 << 16)):
                poll.unregister(fd)
                waiting -= 1
            elif fd == err:
                complaint = (complaint + chunk)[-2000:]
            else:
                data += chunk[: MAX_KEPT - len(data)]
                size += len(chunk)
                digest.update(chunk)
    return Output(bytes(data), size, digest.hexdigest(), os.fsdecode(complaint).strip().rpartition("\n")[2])


def find_repositories(workspace: str, enclosing: str, hidden: Sequence[str]) -> list[str]:
    """Return the root of each repository, outermost first. No symlink is followed."""
    found = {enclosing} if os.path.lexists(f"{enclosing}/.git") else set()
    pending, skipped = [workspace], {*hidden, "/proc", "/sys"}
    while pending:
        directory = pending.pop()
        try:
            with mount.closing(mount.open_exactly(directory, flags=os.O_RDONLY | os.O_DIRECTORY)) as fd:
                entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in os.scandir(fd)]
        except OSError:
            continue
        for name, is_directory in entries:
            if name == ".git":
                found.add(directory)
            elif is_directory and (below := paths.child(directory, name)) not in skipped:
                pending.append(below)
    return sorted(found, key=lambda root: (root.count("/"), root))


def read_state(git: Git, root: str, untracked: bool) -> State:
    """Return a repository's head, status and diff, or only ``error`` if git fails."""
    try:
        return _read_state(git, root, untracked)
    except _UnreadableRepositoryError as error:
        return {"error": shorten(str(error), 500)}


def _read_state(git: Git, root: str, untracked: bool) -> State:
    settings = dict(_SETTINGS)

    def ask(*arguments: str, may_be_empty: bool = False) -> Output:
        output = git.run(root, arguments, settings)
        if output.status and not (may_be_empty and output.status == 1):
            raise _UnreadableRepositoryError(f"git {arguments[0]}: {output.complaint or f'status {output.status}'}")
        return output

    listing = ask("config", "-z", "--get-regexp", r"^filter\.|^extensions\.objectformat$", may_be_empty=True)
    config = dict(record.partition("\n")[::2] for record in listing.records())
    drivers = {key.rpartition(".")[0] for key in config if key.startswith("filter.")}
    settings |= {f"{driver}.{key}": value for driver in drivers for key, value in _NO_FILTER.items()}
    head = os.fsdecode(ask("rev-parse", "--quiet", "--verify", "HEAD", may_be_empty=True).data).strip()
    algorithm = "sha256" if config.get("extensions.objectformat") == "sha256" else "sha1"
    empty_tree = hashlib.new(algorithm, b"tree 0\0", usedforsecurity=False).hexdigest()
    hidden = [os.path.relpath(path, root) for path in git.hidden if paths.within(path, root)]
    files = ("--", ".", *(f":(exclude,literal){path}" for path in hidden))
    status, diff = ask(*_STATUS, *files), ask(*_DIFF, head or empty_tree, *files)
    hashes = {"head_sha256": _sha256(head), "status_sha256": status.sha256, "diff_binary_sha256": diff.sha256}
    # A tracked .npmrc is hidden once it differs from the index, and then only this list shows the change.
    hashes["hidden_sha256"] = _sha256("\0".join(hidden))
    state: State = {
        "head": head or None,
        "status_porcelain": status.records(),
        "status_truncated": status.size > MAX_KEPT,
        "diff_binary": diff.data.decode(errors="surrogateescape"),
        "diff_bytes": diff.size,
        "diff_truncated": diff.size > MAX_KEPT,
        "hidden": hidden,
    }
    if untracked:
        names = [record[3:] for record in status.records() if record.startswith("?? ")]
        state["untracked"] = git.hash_files(root, names)
        hashes["untracked_sha256"] = _sha256(json.dumps(state["untracked"]))
    return state | {"hashes": hashes | {"state_sha256": _sha256("".join(hashes.values()))}}


def hash_file(path: str) -> str | None:
    """Hash a regular file's content or a symlink's text. Return None for anything else, or for too large a file."""
    try:
        with mount.closing(mount.open_exactly(path)) as pinned:
            status = os.fstat(pinned)
            if stat.S_ISLNK(status.st_mode):
                return _sha256(os.readlink("", dir_fd=pinned))
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_HASHED:
                return None
            with open(f"/proc/self/fd/{pinned}", "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def compare(before: State | None, after: State | None) -> dict[str, bool]:
    """Return which parts of a repository's state have changed.

    A repository that git could not read counts as changed, since nothing shows that it has not.
    """
    old, new = ((state or {}).get("hashes", {}) for state in (before, after))
    hash_names = {
        "head": "head",
        "status": "status",
        "diff": "diff_binary",
        "untracked": "untracked",
        "hidden": "hidden",
    }
    found = {
        f"{name}_changed": old.get(f"{key}_sha256") != new.get(f"{key}_sha256") for name, key in hash_names.items()
    }
    found |= {"appeared": before is None, "vanished": after is None}
    found["unreadable"] = any("error" in (state or {}) for state in (before, after))
    return found | {"overall_changed": any(found.values())}


def _sha256(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
