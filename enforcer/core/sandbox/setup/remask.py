"""Restrict files in a view that is already built and entered.

Invariants: mounts are only added. No symlink is followed on the way to a mount point, and none is mounted on.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection

from enforcer.core.base import paths
from enforcer.core.linux import mount
from enforcer.core.linux.mount import closing
from enforcer.core.plan.files.view import View
from enforcer.core.plan.scan import REGULAR, Restriction
from enforcer.core.policy.files.by_content import is_by_content
from enforcer.core.policy.files.rules import HIDE, NOEXEC, PROTECT, RESTRICTION_KEYS
from enforcer.core.policy.match.globs import ANY_DEPTH
from enforcer.core.policy.match.wildcards import escape
from enforcer.core.sandbox.scan.walk import Walk

Blank = Callable[[bool], int]  # returns a mask, given whether it is for a directory

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_ATTRIBUTES = {PROTECT: mount.MOUNT_ATTR_RDONLY, NOEXEC: mount.MOUNT_ATTR_NOEXEC}


def search_again(view: View, changed: Collection[str], uid: int, blank: Blank) -> None:
    """Restrict what has taken the place of the ``changed`` paths, and whatever the patterns match by now.

    A file that has gone since the scan may only have moved, with its directory.
    """
    scan, public = view.scan, frozenset(view.scan.public)
    found = [restriction for restriction in scan.restrictions if paths.nearest(restriction.path, changed)]
    # No pattern leads to what was hidden for its content or as a hard link, so its name has to.
    names = {escape(paths.base(each.path)) for each in found if each.key == HIDE and each.kind == REGULAR}
    searches = filter(is_by_content, view.files.patterns[HIDE])
    by_name = {HIDE: [search._replace(tail=(ANY_DEPTH, name)) for search in searches for name in names]}
    for key in RESTRICTION_KEYS:
        trees = scan.writable if key == PROTECT else scan.reachable
        walk = Walk(key, [*view.files.patterns[key], *by_name.get(key, ())], trees, uid, lambda _, path: path in public)
        found += walk.search().restrictions
    for restriction in found:
        if not restriction.lifted:
            restrict(restriction, blank)


def restrict(restriction: Restriction, blank: Blank) -> None:
    """Mount over what is now at a restriction's path, unless that is restricted already, a symlink, or gone."""
    try:
        with closing(mount.open_exactly(restriction.path)) as target:
            _mount_over(target, restriction, blank)
    except OSError as error:
        if error.errno not in _GONE:
            raise


def _mount_over(target: int, restriction: Restriction, blank: Blank) -> None:
    mode, flags = os.fstat(target).st_mode, os.fstatvfs(target).f_flag
    hiding = restriction.key == HIDE
    done = flags & os.ST_RDONLY and not mode & 0o666 if hiding else flags & _ATTRIBUTES[restriction.key]
    if done or stat.S_ISLNK(mode):
        return
    try:
        with closing(blank(stat.S_ISDIR(mode)) if hiding else mount.open_tree(target)) as tree:
            sealed = hiding or _seal(tree, _ATTRIBUTES[restriction.key])
            mount.move_mount(tree, target)
            if not sealed:
                mount.remount(restriction.path, _ATTRIBUTES[restriction.key])
    except OSError as error:
        # A mount that was taken away gives EINVAL.
        if error.errno != errno.EINVAL or os.path.samestat(os.fstat(target), os.lstat(restriction.path)):
            raise


def _seal(tree: int, attributes: int) -> bool:
    """Set attributes on a detached tree. False before Linux 5.12."""
    try:
        mount.mount_setattr(tree, attributes, recursive=True)
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        return False
    return True
