"""The files that tell git where its config and hooks are, which git itself must be able to write."""

import os

from enforcer import paths

CONFIG = "config"  # judged key by key
POINTER = "pointer"  # a .git file: where a worktree's or a submodule's git directory is
COMMON = "commondir"  # where a worktree's git directory finds the rest; always COMMON_CONTENT
BACKLINK = "gitdir"  # where a worktree is; git runs nothing by it

COMMON_CONTENT = b"../..\n"


def role(path: str) -> str | None:
    name = paths.base(path)
    if name == ".git":
        return POINTER
    if "/hooks/" in path.rpartition("/.git/")[2] and "/.git/" in path:
        return None
    if name in ("config", "config.worktree"):
        return CONFIG
    in_worktree = paths.base(paths.parent(paths.parent(path))) == "worktrees"
    return name if in_worktree and name in (COMMON, BACKLINK) else None


def common_config(commondir: str) -> str:
    return paths.child(paths.parent(paths.parent(paths.parent(commondir))), "config")


def pointer_target(pointer: str, content: bytes) -> str | None:
    """The git directory that a pointer names, if it is spelled plainly and is a worktree's or a submodule's."""
    text = os.fsdecode(content.removeprefix(b"gitdir: ").removesuffix(b"\n"))
    plain = content.startswith(b"gitdir: ") and text.isprintable() and text == os.path.normpath(text) == text.strip()
    if not plain or not (text.startswith("/") or text.replace("../", "").startswith(".git/")):
        return None
    target = os.path.normpath(os.path.join(paths.parent(pointer), text))
    return target if target.partition("/.git/")[2].startswith(("modules/", "worktrees/")) else None
