"""Build the file view in a new mount namespace.

The view is a copy of the host's tree, mounted over it and entered last. Until then a plain path means the
host's file, and a path opened from ``root`` means the view's. The host's tree stays in the namespace, out of
reach, which is how a directory is pinned: a mount point anywhere in the namespace cannot be renamed, and one
in the hidden tree puts no EXDEV boundary in the way of ordinary renames.

Invariants: sources and mount points are opened without following symlinks. If a restricted file is no longer as
the scan found it, the view is searched again before anything runs in it. Only a directory of the enforcer's own fails
the launch by going missing, since no pattern would find it again.
"""

import contextlib
import errno
import os
import stat

from enforcer.core.base import paths
from enforcer.core.linux import mount, procfs
from enforcer.core.linux.mount import closing
from enforcer.core.plan.files.view import BIND, EMPTY, HOLLOW, MASK, PROC, SCRATCH, TERMINALS, TEXT, Mount, View
from enforcer.core.plan.scan import DIRECTORY, LINK, OWN_FILES

_INERT = mount.MOUNT_ATTR_NOSUID | mount.MOUNT_ATTR_NODEV
_MODES = {HOLLOW: "0111", EMPTY: "0755", SCRATCH: "1777"}
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_REPLACED = (*_GONE, errno.EINVAL)  # which a mount gives if a file and a directory have changed places
TERMINAL = "/dev/console"


def new_proc() -> int:
    """Make mounts private, and return a new /proc. This comes first: hosts with crippled user namespaces refuse it."""
    mount.make_private()
    return mount.new_filesystem("proc", _INERT | mount.MOUNT_ATTR_NOEXEC | mount.MOUNT_ATTR_RDONLY)


class ViewBuilder:
    """Mounts a planned view, and makes it this process's root."""

    def __init__(self, view: View, proc: int, owner: tuple[int, int]) -> None:
        self._view = view
        self._proc = proc
        self._owner = owner
        self._can_set_attributes = True
        self._to_seal: list[int] = []  # read-only once their mount points have been made
        self._changed: set[str] = set()  # restricted paths that are no longer as the scan found them
        self._root = self._host_tree(view.mounts["/"])
        self.stage = mount.new_filesystem("tmpfs", _INERT | mount.MOUNT_ATTR_NOEXEC, mode="0700")

    def enter(self) -> None:
        terminal = _terminal()
        self._prepare_stage()
        _attach(self._root, "/")
        for path, wanted in self._view.mounts.items():
            if path != "/" and not (self._changed and paths.nearest(path, self._changed)):
                self._add(wanted)
        if terminal is not None:
            # The sandbox has its own /dev/pts; this is where ttyname() looks next.
            with closing(terminal), contextlib.suppress(FileNotFoundError):
                _attach(terminal, TERMINAL, self._root)
        for path in self._view.pins:
            self._pin(path)
        for tree in self._to_seal:
            with closing(tree):
                self._set(tree, mount.MOUNT_ATTR_RDONLY, recursive=False)
        if self._changed:  # imported now, since the enforcer's code may be out of sight in the view
            from enforcer.core.sandbox.setup.remask import search_again
        os.fchdir(self._root)
        os.chroot(".")
        if not self._can_set_attributes:
            self._remount_each()
        if self._changed:
            search_again(self._view, self._changed, self._owner[0], lambda directory: blank(self.stage, directory))

    def _prepare_stage(self) -> None:
        """Fill and mount the small filesystem that masks are cut from. It must be mounted somewhere to be copied."""
        os.mkdir("directory", 0, dir_fd=self.stage)
        os.mknod("file", 0, dir_fd=self.stage)
        for wanted in self._view.mounts.values():
            if wanted.kind == TEXT:
                name = _stage_name(wanted)
                with closing(os.open(name, os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=self.stage)) as fd:
                    os.write(fd, os.fsencode(wanted.text))
        _attach(self.stage, "/proc")
        self._set(self.stage, mount.MOUNT_ATTR_RDONLY, recursive=False)

    def _add(self, wanted: Mount) -> None:
        # The sandbox's /proc is not the one that was scanned.
        restrictions = [] if paths.within(wanted.path, "/proc") else self._view.restrictions_on(wanted.path)
        try:
            self._mount(wanted, any(restriction.kind != LINK for restriction in restrictions))
        except OSError as error:
            own = any((found.rule_id, found.kind) == (OWN_FILES, DIRECTORY) for found in restrictions)
            if error.errno in _REPLACED and restrictions and not own:
                self._changed.add(wanted.path)
            elif error.errno != errno.ENOENT or (own and self._is_movable(wanted)):  # a host may lack /dev/shm
                raise OSError(error.errno, error.strerror, wanted.path) from None

    def _is_movable(self, wanted: Mount) -> bool:
        return not self._view.mount_at(paths.parent(wanted.path)).read_only

    def _mount(self, wanted: Mount, refuse_link: bool) -> None:
        with closing(self._tree(wanted)) as tree:
            if (above := self._view.mount_at(paths.parent(wanted.path))).kind in _MODES:
                self._make_mount_point(wanted, above)
            with closing(mount.open_exactly(wanted.path, self._root)) as target:
                # A read-only symlink would protect nothing.
                if refuse_link and any(stat.S_ISLNK(os.fstat(fd).st_mode) for fd in (tree, target)):
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                mount.move_mount(tree, target)
            if wanted.kind in _MODES and wanted.read_only:
                self._to_seal.append(os.dup(tree))

    def _pin(self, path: str) -> None:
        """Make a mount point of whatever is at a path in the host's tree."""
        try:
            with (
                closing(mount.open_exactly(path)) as target,
                closing(blank(self.stage, stat.S_ISDIR(os.fstat(target).st_mode))) as pin,
            ):
                mount.move_mount(pin, target)
        except OSError as error:
            if error.errno not in (*_GONE, errno.EACCES, errno.EPERM):
                raise

    def _tree(self, wanted: Mount) -> int:
        if wanted.kind == BIND:
            return self._host_tree(wanted)
        if wanted.kind == MASK:
            return blank(self.stage, wanted.directory)
        if wanted.kind == TEXT:
            return mount.open_tree(self.stage, _stage_name(wanted))
        if wanted.kind == PROC:
            return self._proc
        if wanted.kind == TERMINALS:
            flags = mount.MOUNT_ATTR_NOSUID | mount.MOUNT_ATTR_NOEXEC
            return mount.new_filesystem("devpts", flags, ptmxmode="0666", mode="0620")
        flags = _INERT | (mount.MOUNT_ATTR_NOEXEC if wanted.noexec else 0)
        return mount.new_filesystem("tmpfs", flags, mode=_MODES[wanted.kind])

    def _host_tree(self, wanted: Mount) -> int:
        with closing(mount.open_exactly(wanted.path)) as source:
            tree = mount.open_tree(source)
        if attributes := _attributes(wanted):
            self._set(tree, attributes, recursive=True)
        return tree

    def _make_mount_point(self, wanted: Mount, above: Mount) -> None:
        names = paths.parts(wanted.path[len(above.path) :])
        with closing(mount.open_exactly(above.path, self._root)) as top:
            for depth in range(1, len(names) + wanted.directory):
                with contextlib.suppress(FileExistsError):
                    os.mkdir("/".join(names[:depth]), 0o111 if above.kind == HOLLOW else 0o755, dir_fd=top)
                    os.chown("/".join(names[:depth]), *self._owner, dir_fd=top)
            if wanted.directory:
                return
            if (target := paths.link_target(wanted.path)) and wanted.kind == BIND:
                os.symlink(target, "/".join(names), dir_fd=top)
            else:
                os.mknod("/".join(names), 0, dir_fd=top)

    def _set(self, tree: int, attributes: int, recursive: bool) -> None:
        try:
            mount.mount_setattr(tree, attributes, recursive)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            self._can_set_attributes = False

    def _remount_each(self) -> None:
        for entry in procfs.mounts():
            if attributes := _attributes(self._view.mount_at(entry.path)):
                try:
                    mount.remount(entry.path, attributes)
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.EACCES, errno.EINVAL):  # under another mount
                        raise


def blank(stage: int, directory: bool) -> int:
    """Return a mask, ready to be attached."""
    return mount.open_tree(stage, "directory" if directory else "file")


def _stage_name(wanted: Mount) -> str:
    return wanted.path.replace("/", "-")[-255:]


def _attributes(wanted: Mount) -> int:
    return (mount.MOUNT_ATTR_RDONLY if wanted.read_only else 0) | (mount.MOUNT_ATTR_NOEXEC if wanted.noexec else 0)


def _attach(tree: int, path: str, root: int = mount.AT_FDCWD) -> None:
    with closing(mount.open_exactly(path, root)) as target:
        mount.move_mount(tree, target)


def _terminal() -> int | None:
    for fd in filter(os.isatty, (0, 1, 2)):
        with contextlib.suppress(OSError), closing(mount.open_exactly(os.ttyname(fd))) as source:
            return mount.open_tree(source)
    return None
