"""Who can change a file. A file that grants trust is only as safe as every directory on the way to it.

- The check covers the file, each symlink on the way, and every directory above either.
- A path that cannot be checked is not trusted.
"""

import os
import stat
from collections.abc import Collection

from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError

ROOT_ONLY = (0,)

_OVERFLOW_UID = 65534


def read_file(path: str, limit: int) -> tuple[bytes, os.stat_result]:
    """Return a regular file's bytes and status, from one open. A FIFO in its place does not hang the reader."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "not a regular file")
        if status.st_size > limit or len(raw := file.read(status.st_size + 1)) > limit:
            raise OSError(0, f"larger than {limit:,} bytes")
    return raw, status


def check_ownership(path: str, owners: Collection[int], what: str) -> None:
    """Raise PolicyError unless only ``owners`` can change the path, a link on the way, or a directory above either."""
    try:
        trace = paths.trace(path)
        steps = (above for end in (trace.path, *trace.links) for above in paths.lineage(end))
        for step in dict.fromkeys(steps):
            if problem := _problem(os.lstat(step), owners, is_end=step == trace.path):
                raise PolicyError(f"{what} {path} is not trusted: {problem.replace('PATH', step)}")
    except OSError as error:
        raise PolicyError(f"{what} {path} cannot be checked: {error.strerror}") from None


def _problem(status: os.stat_result, owners: Collection[int], is_end: bool) -> str:
    strict = tuple(owners) == ROOT_ONLY
    if status.st_uid not in owners:
        if status.st_uid == _OVERFLOW_UID:
            return "PATH belongs to nobody, as root's files do inside a user namespace; run outside it"
        return f"PATH belongs to uid {status.st_uid}; " + (
            "chown root PATH" if strict else "it must be yours or root's"
        )
    # In a sticky directory nobody else can move an entry, and the entry's own owner is checked.
    if stat.S_ISLNK(status.st_mode) or (status.st_mode & stat.S_ISVTX and not is_end):
        return ""
    if status.st_mode & stat.S_IWOTH:
        return "anyone can write PATH; chmod o-w PATH"
    # A user's directories are often writable by a group of their own. An ACL's mask shows as the group's bits too.
    own_group = not strict and status.st_gid == os.getegid()
    return "a group can write PATH; chmod g-w PATH" if status.st_mode & stat.S_IWGRP and not own_group else ""
