"""The directory that snapshots are kept in, which the run can neither read nor change.

- A chosen directory is refused if the sandbox can reach it, or could have planted a symlink on the way.
- The directory is held open, so nothing done to its path later can send a snapshot elsewhere.
"""

import contextlib
import os

from enforcer.core.base import paths
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.base.errors import EnforcerError, RefusedError
from enforcer.core.linux import mount
from enforcer.core.plan.files.view import SCRATCH
from enforcer.core.plan.model import Plan
from enforcer.core.policy.files.rules import HIDE


class SnapshotStore:
    """An open directory of snapshots."""

    def __init__(self, spelled: str, plan: Plan, chosen: bool) -> None:
        try:
            way = paths.trace(spelled)
            if chosen and (problem := _exposure(way, plan)):
                raise RefusedError(f"--git-snapshot-dir: {problem}; choose a folder that the policy does not grant")
            self.path = way.path
            self._fd = os.open("/", os.O_PATH)
            for name in paths.parts(way.path):
                with mount.closing(self._fd) as above:
                    self._fd = _enter(above, name)
            os.close(_enter(self._fd, "runs"))
            if not os.access(f"/proc/self/fd/{self._fd}", os.W_OK):
                raise PermissionError(0, "Permission denied")
        except OSError as error:
            raise EnforcerError(f"cannot keep snapshots in {spelled}: {error.strerror}") from None

    def put(self, name: str, content: bytes) -> str:
        """Write a snapshot as the run's own and as ``latest.json``, and return the path of the run's own."""
        with mount.closing(_enter(self._fd, "runs")) as runs, mount.closing(_enter(runs, name)) as directory:
            for place, file in ((directory, "snapshot.json"), (self._fd, "latest.json")):
                replace_file(f"/proc/self/fd/{place}/{file}", content, 0o600)
        return f"{self.path}/runs/{name}/snapshot.json"


def _enter(parent: int, name: str) -> int:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    return mount.open_at(parent, name, os.O_PATH | os.O_DIRECTORY)


def _exposure(way: paths.Trace, plan: Plan) -> str:
    scan, directory = plan.scan, way.path
    for link in way.links:
        if paths.within_any(link, scan.writable) or (os.geteuid() == 0 and os.lstat(link).st_uid):
            return f"{link} is a symlink that a run could have planted"
    if plan.view.restriction(HIDE, directory):
        return ""
    private = plan.view.mount_at(directory).kind == SCRATCH
    if not private and paths.within_any(directory, scan.reachable):
        return f"the sandbox can reach {directory}"
    inside = next((tree for tree in scan.reachable if paths.within(tree, directory)), None)
    return f"the sandbox can reach {inside}, which lies in {directory}" if inside else ""
