"""Have what ``trash_globs`` matches saved before it goes. The store is outside, so a descriptor is handed there.

- A matching removal waits until the file is saved, and fails if saving does.
- If the removal itself then fails, the saved copy is withdrawn.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator

from enforcer.core.broker import native_table
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.hooks import BrokerHook
from enforcer.core.broker.resolver import ResolvedPath, Resolver
from enforcer.core.linux import mount
from enforcer.core.plan.model import Plan
from enforcer.features.recovery.trash.section import SAVE, TrashRules, globs_of

_KEPT = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


class TrashHook(BrokerHook):
    """A hook that holds each matching removal until the supervisor has saved the file."""

    def __init__(self, plan: Plan, resolver: Resolver) -> None:
        super().__init__(plan, resolver)
        self._rules = TrashRules(plan)

    def withheld(self) -> Iterable[native_table.Record]:
        return native_table.withholding(native_table.NO_REMOVAL, globs_of(self.plan.policy))

    @contextlib.contextmanager
    def removing(self, caller: Caller, op: str, resolved: ResolvedPath, directory: bool) -> Iterator[None]:
        rule = self._rules.match(resolved.path) if _could_go(resolved, directory) else ""
        if rule:
            pinned = caller.hold(mount.pin_at(resolved.fd, resolved.name.rstrip("/")))
            caller.ask(SAVE, (op, resolved.path, rule), [pinned])
        try:
            yield
        except OSError:
            if rule:
                caller.ask(SAVE, (op, resolved.path, rule))
            raise


def _could_go(resolved: ResolvedPath, directory: bool) -> bool:
    """Whether a removal could succeed, and is of something that can be saved.

    Programs often try a call that is bound to fail. The kernel then gives the error, and nothing is copied.
    """
    if not resolved.status or resolved.is_dots or stat.S_IFMT(resolved.status.st_mode) not in _KEPT:
        return False
    if resolved.is_directory != directory:
        return False
    if directory:
        with (
            contextlib.suppress(OSError),
            mount.closing(mount.open_at(resolved.fd, resolved.name, os.O_DIRECTORY)) as fd,
            os.scandir(fd) as entries,
        ):
            return next(entries, None) is None
    return True
