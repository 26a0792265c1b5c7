"""What each process of a run was started as, noted at the gate.

/proc cannot say: it shows a script as its interpreter, and a preloaded library can rewrite the variables that it shows.

- A process whose exec was not seen or could not be read, or that is closed to inspection, has no image.
- A record is never taken for that of a later process with the same pid.
"""

import os
from typing import NamedTuple

from enforcer.core.linux import identity, procfs
from enforcer.core.linux.syscall_source import Notification
from enforcer.core.plan.java_options import own_settings
from enforcer.core.plan.model import Plan
from enforcer.core.supervisor.intercept.path_lookup import Lookup, exec_target
from enforcer.features.secrets.delivery.access import Image, SecretAccess
from enforcer.features.secrets.delivery.receivers import is_loader_variable, stamp

_SWEEP_ABOVE = 1024
_MAX_SUBSHELLS = 32
_CLOSED = b"0"  # the stack's address, as shown to whoever may not inspect the process


class _Status(NamedTuple):
    """The fields of /proc/PID/stat that identify a process and its current exec."""

    parent: int
    born: bytes  # tells the process from a later one with its pid
    layout: tuple[bytes, ...]  # the addresses of its code, stack and arguments, which only an exec changes


class _ExecRecord(NamedTuple):
    """A process's latest attempt to exec, and what the process was before."""

    born: bytes
    layout: tuple[bytes, ...]  # before the latest attempt
    before: Image | None
    attempted: Image | None


class ExecHistory:
    """Knows which program each process of a run is running.

    The gate sees only attempts. An attempt has succeeded if the process is laid out differently afterwards.
    """

    def __init__(self, secret_access: SecretAccess, root: int, init: int, plan: Plan) -> None:
        self._root = root
        self._init = init
        self._client = secret_access.client.stamp if secret_access.client else None
        self._interpreters = {program.stamp: program.interpreters for program in secret_access.programs}
        self._harmless = {f"{name}={value}" for name, value in plan.egress.variables}  # the enforcer's own settings
        self._harmless.update(own_settings(plan))
        self._records: dict[int, _ExecRecord] = {}
        self._sweep_at = _SWEEP_ABOVE
        self._started = False

    def note(self, call: Notification, name: str) -> None:
        """Record an attempt to exec. Call this before the exec is let through."""
        launched, self._started = not self._started, True
        try:
            pid = identity.process_and_parent(call.pid)[0]
            status = _status(pid)
        except (FileNotFoundError, ProcessLookupError):
            return
        except OSError:
            self._records.clear()  # whose exec it is cannot be told, so no record can be relied on
            return
        before = self._current(pid, status)
        try:
            attempted = self._attempt(call, name, pid, before, launched)
        except OSError:
            attempted = None
        self._records[pid] = _ExecRecord(status.born, status.layout, before, attempted)
        if len(self._records) > self._sweep_at:
            self._records = {pid: record for pid, record in self._records.items() if os.path.exists(f"/proc/{pid}")}
            self._sweep_at = max(_SWEEP_ABOVE, 2 * len(self._records))

    def receiver(self, pid: int) -> Image | None:
        """Return the program that would get what ``pid`` fetches: itself, or whoever ran ``enforcer secret fetch``."""
        try:
            status = _status(pid)
            image = self._current(pid, status)
            if image is None or image.stamp != self._client or image.launched:
                return image
            for _ in range(_MAX_SUBSHELLS):
                if (pid := status.parent) == self._init:
                    break
                if caller := self._current(pid, status := _status(pid)):
                    return caller._replace(loaders=tuple(dict.fromkeys(caller.loaders + image.loaders)))
        except OSError:
            pass
        return None

    def _current(self, pid: int, status: _Status) -> Image | None:
        """Return a process's image: None for a fork that has not exec'd, or a process closed to inspection."""
        record = self._records.get(pid)
        if record is None or record.born != status.born or _CLOSED in (status.layout[2], record.layout[2]):
            return None
        return record.before if status.layout == record.layout else record.attempted

    def _attempt(self, call: Notification, name: str, pid: int, before: Image | None, launched: bool) -> Image:
        path, argv, memory = exec_target(call, name)
        found = Lookup(self._root, call.pid, os.readlink(f"/proc/{call.pid}/cwd")).find(path)
        file = stamp(found.status)
        successors = self._interpreters.get(before.stamp) if before else None
        handed_on = successors is not None and file in (self._client, *successors)
        if file not in self._interpreters and not handed_on:
            return Image(pid, found.resolved, file, [], (), launched, set())
        settings = set(memory.argv(call.arguments[2 if name == "execve" else 3])) - self._harmless
        named = (setting.partition("=") for setting in settings)
        loaders = tuple(sorted({name[:40] for name, _, value in named if value and is_loader_variable(name)})[:8])
        if before and handed_on:
            return before._replace(loaders=tuple(dict.fromkeys(before.loaders + loaders)))
        return Image(pid, found.resolved, file, memory.argv(argv), loaders, launched, set())


def _status(pid: int) -> _Status:
    fields = procfs.stat_fields(pid)
    return _Status(int(fields[1]), fields[19], (*fields[23:26], *fields[42:49]))
