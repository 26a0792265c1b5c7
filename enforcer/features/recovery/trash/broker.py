"""Have what ``trash_globs`` matches saved before it goes. The store is outside, so a descriptor is handed there."""

import contextlib
import os
import stat
from collections.abc import Iterator

from enforcer.core.broker import protocol as wire
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.resolver import Spot
from enforcer.core.linux import mount
from enforcer.core.plan.build import Plan
from enforcer.features.recovery.plan import TrashRules

_KEPT = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


class Trashing:
    def __init__(self, plan: Plan) -> None:
        self._rules = TrashRules(plan.policy.files)
        self._view = plan.view

    @contextlib.contextmanager
    def keeping(self, caller: Caller, op: str, spot: Spot, directory: bool) -> Iterator[None]:
        """Around a call that takes this name from its file, and that expects a ``directory`` or anything else."""
        rule = self._rules.match(spot.path, self._view) if _could_go(spot, directory) else ""
        if rule:
            pinned = caller.hold(mount.open_at(spot.fd, spot.name.rstrip("/"), os.O_PATH | os.O_NOFOLLOW))
            caller.ask(wire.TRASH, (op, spot.path, rule), [pinned])
        try:
            yield
        except OSError:
            if rule:
                caller.ask(wire.TRASH, (op, spot.path, rule))
            raise


def _could_go(spot: Spot, directory: bool) -> bool:
    """Programs often try a call that is bound to fail. The kernel then gives the error, and nothing is copied."""
    if not spot.status or spot.is_dots or stat.S_IFMT(spot.status.st_mode) not in _KEPT:
        return False
    if spot.is_directory != directory:
        return False
    if directory:
        with (
            contextlib.suppress(OSError),
            mount.closing(mount.open_at(spot.fd, spot.name, os.O_DIRECTORY)) as fd,
            os.scandir(fd) as entries,
        ):
            return next(entries, None) is None
    return True
