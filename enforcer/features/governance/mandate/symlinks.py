"""Whether a mandate's pattern still means what it says, once the user's symlinks are followed.

- Root's symlinks are trusted. A user's may lead only to what that user could have moved there instead.
- No symlink may lead a pattern out of the workspace.
"""

import os

from enforcer.core.base import paths
from enforcer.core.policy.context import Context
from enforcer.core.policy.match.globs import Pattern


def resolves_as_written(pattern: Pattern, context: Context) -> bool:
    """Whether every symlink in a pattern's prefix, if there is any, can be trusted."""
    if pattern.spelled == pattern.prefix:
        return True
    try:
        by_root = all(os.lstat(link).st_uid == 0 for link in paths.trace(pattern.spelled).links)
    except OSError:
        return False
    leaves = paths.within(pattern.spelled, context.workspace) and not paths.within(pattern.prefix, context.workspace)
    return not leaves and (by_root or is_users(pattern.prefix, context))


def is_users(path: str, context: Context, file: bool = False) -> bool:
    """Whether the user owns a path, or its nearest existing parent. The home and what is above it never count."""
    existing = next(above for above in paths.lineage(path) if os.path.exists(above))
    if paths.within(context.resolve(context.home), path) or (file and os.path.isdir(path)):
        return False
    return str(os.stat(existing).st_uid) == context.variables["UID"]
