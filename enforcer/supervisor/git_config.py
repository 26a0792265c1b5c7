"""Install a git config that the sandbox has written, if the change is harmless.

Git writes ``config.lock`` and renames it into place. The caller may still hold that file open, so what is put in
place is a fresh copy of the bytes that were judged. From out here the rename also gets past the read-only mount.
"""

import contextlib
import errno
import os
import stat

from enforcer import paths
from enforcer.policy import git_config, globs
from enforcer.policy.verdict import DENY, Verdict
from enforcer.sandbox.account import Account, acting_as
from enforcer.text import shell_word


def install_if_harmless(directory: int, path: str, name: str, account: Account) -> Verdict | None:
    """The broker waits for this, so nothing in the sandbox can move a name or open a file for writing meanwhile."""
    with acting_as(account):
        new, mode = _read(directory, name + ".lock")
        try:
            old, _ = _read(directory, name)
        except FileNotFoundError:
            old = b""
        if objection := git_config.objection(old, new, lambda value: _is_submodule_tree(path, value)):
            remedy = f"make the change outside the sandbox, or --unprotect {shell_word(globs.quote(path))}"
            return Verdict(DENY, "<git-config>", f"a change to {path} is refused: {objection}", remedy)
        _replace(directory, name, new, mode)
        os.unlink(name + ".lock", dir_fd=directory)
    return None


def _is_submodule_tree(config: str, value: str) -> bool:
    """core.worktree says where git checks files out. A submodule's stays inside its superproject."""
    project, modules, _ = config.partition("/.git/modules/")
    tree = os.path.normpath(os.path.join(paths.parent(config), value))
    plain = not any(char in value for char in '"\\#;')
    return (
        bool(modules) and plain and tree.startswith(project + "/") and ".git" not in paths.parts(tree[len(project) :])
    )


def _read(directory: int, name: str) -> tuple[bytes, int]:
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb") as file:
        status = os.fstat(file.fileno())
        content = file.read(git_config.MAX_BYTES + 1) if stat.S_ISREG(status.st_mode) else None
    if content is None or len(content) > git_config.MAX_BYTES:
        raise OSError(errno.EFBIG if content else errno.EINVAL, name)
    return content, stat.S_IMODE(status.st_mode) & 0o666


def _replace(directory: int, name: str, content: bytes, mode: int) -> None:
    temporary = f"{name}.{os.urandom(8).hex()}"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "wb") as file:
            file.write(content)
            os.fchmod(file.fileno(), mode)
        os.rename(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=directory)
        raise
