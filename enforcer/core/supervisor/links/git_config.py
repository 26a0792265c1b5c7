"""Install a git config that the sandbox has written, if the change is harmless.

Git writes ``config.lock`` and renames it into place. The caller may still hold that file open, so what is put in
place is a fresh copy of the bytes that were evaluated.
"""

import errno
import os
import stat

from enforcer.core.base import paths, safe_fs
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.base.text import shell_word
from enforcer.core.git import config as git_config
from enforcer.core.git.references import GitReferences
from enforcer.core.linux import mount
from enforcer.core.policy.match import globs
from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.core.sandbox.account import Account, acting_as

_MAX_PATH, _MAX_DIRECTORIES = 4096, 4  # what goes back to the broker must fit in one message


def install_if_harmless(directory: int, path: str, name: str, account: Account) -> tuple[Verdict | None, list[str]]:
    """Install a config's lock file. Return the denial, or else the directories that it newly names as remotes.

    The broker waits for this, so nothing in the sandbox can move a name or open a file for writing meanwhile.
    """
    with acting_as(account):
        new, mode = _read(directory, name + ".lock")
        try:
            old, _ = _read(directory, name)
        except FileNotFoundError:
            old = b""
        if denial_reason := git_config.denial_reason(old, new, lambda value: is_submodule_tree(path, value)):
            remedy = f"make the change outside the sandbox, or --unprotect {shell_word(globs.quote(path))}"
            return Verdict(DENY, "<git-config>", f"a change to {path} is refused: {denial_reason}", remedy), []
        if not (old and _overwrite_if_mounted(directory, name, path, new)):
            replace_file(name, new, mode, dir_fd=directory)
        os.unlink(name + ".lock", dir_fd=directory)
    root = path.rpartition("/.git/")[0] or paths.parent(path)
    directories = (
        account.home + directory[1:] if directory.startswith("~/") else directory
        for directory in git_config.new_directories(old, new)
    )
    return None, [os.path.normpath(os.path.join(root, directory))[:_MAX_PATH] for directory in directories][
        :_MAX_DIRECTORIES
    ]


def relative_hooks(git_dir: str, account: Account) -> list[str]:
    """Return the directories, relative to a checkout, from which git would run hooks with this config."""
    with acting_as(account):
        return GitReferences(account.home, {} if account.borrowed else os.environ, None).relative_hooks(git_dir)


def is_submodule_tree(config: str, value: str) -> bool:
    """Return whether a submodule's core.worktree, where git checks files out, stays inside its superproject."""
    project, modules, _ = config.partition("/.git/modules/")
    tree = os.path.normpath(os.path.join(paths.parent(config), value))
    plain = not any(char in value for char in '"\\#;')
    return (
        bool(modules) and plain and tree.startswith(project + "/") and ".git" not in paths.parts(tree[len(project) :])
    )


def _read(directory: int, name: str) -> tuple[bytes, int]:
    content, status = safe_fs.read_with_status(name, git_config.MAX_BYTES, dir_fd=directory)
    return content, stat.S_IMODE(status.st_mode) & 0o666


def _overwrite_if_mounted(directory: int, name: str, path: str, content: bytes) -> bool:
    """Write a config that is mounted read-only through the host's own path, and return whether it was so mounted.

    A rename would take the mount off the file.
    """
    with mount.closing(mount.open_at(directory, name, os.O_PATH)) as inside:
        if not os.fstatvfs(inside).f_flag & os.ST_RDONLY:
            return False
        evaluated = os.fstat(inside)
    with mount.closing(mount.open_exactly(path, flags=os.O_WRONLY | os.O_NONBLOCK)) as fd:
        status = os.fstat(fd)
        if not os.path.samestat(status, evaluated):
            raise OSError(errno.ESTALE, name)
        # Room first, and one write that covers all the old text, so that the file is a whole config at every step.
        if len(content) > status.st_size:
            _write_at(fd, b"\n" * (len(content) - status.st_size), status.st_size)
        _write_at(fd, content.ljust(status.st_size, b"\n"), 0)
        os.ftruncate(fd, len(content))
    return True


def _write_at(fd: int, data: bytes, offset: int) -> None:
    if os.pwrite(fd, data, offset) != len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
