"""Report each distinct file access of a learning or trial run, once it has succeeded."""

import os

from enforcer.core.broker import protocol as wire
from enforcer.core.broker.access import Warrant
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.files.dirops import Naming
from enforcer.core.broker.files.shared_dev import SharedPlaces
from enforcer.core.broker.resolver import Spot
from enforcer.core.broker.server import Broker
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.policy.files.rules import WRITE
from enforcer.core.policy.verdict import Verdict
from enforcer.features.learning.record.shadow_files import CREATE, REMOVE

_MAX_REMEMBERED = 100_000  # after so many, an access may be reported a second time
_REMOVALS = ("unlink", "rmdir", "rename")


class RecordingWarrant(Warrant):
    def __init__(self, rules: PathRules, shared: SharedPlaces) -> None:
        super().__init__(rules, shared)
        self._broker = os.getpid()
        self._reported: set[int] = set()
        self.pending: dict[tuple[str, str], bool] = {}  # of the call being served: whether each is a directory

    def require(self, op: str, access: str, spot: Spot, directory: bool | None = None) -> None:
        super().require(op, access, spot, directory)
        self.note(op, access, spot)

    def note(self, op: str, access: str, spot: Spot) -> None:
        status = spot.status
        if not spot.path.startswith("/") or (status and not spot.name and not status.st_nlink):
            return
        if status and (status.st_dev, status.st_ino, access) in self._streams:  # every policy allows those
            return
        if access == WRITE:
            access = CREATE if status is None else REMOVE if op in _REMOVALS else WRITE
        if hash((access, spot.path)) not in self._reported:
            self.pending[access, spot.path] = spot.is_directory or op == "mkdir"

    def report(self, caller: Caller) -> None:
        """A child that waits for a FIFO leaves it to the broker, whose channel it shares."""
        while self.pending and os.getpid() == self._broker:
            key = next(iter(self.pending))
            if len(self._reported) >= _MAX_REMEMBERED:
                self._reported.clear()
            self._reported.add(hash(key))
            caller.ask(wire.SEEN, (*key, caller.request.op, self.pending.pop(key)))


class RecordingNaming(Naming):
    _warrant: RecordingWarrant

    def _check(self, op: str, spot: Spot, denial: Verdict | None) -> None:
        super()._check(op, spot, denial)
        self._warrant.note(op, WRITE, spot)


class RecordedCaller(Caller):
    """Reports before it answers, while the process can still be described."""

    warrant: RecordingWarrant

    def succeed(self) -> None:
        self.warrant.report(self)
        super().succeed()

    def give(self, fd: int, close_on_exec: bool, sole: bool) -> None:
        self.warrant.report(self)
        super().give(fd, close_on_exec, sole)


class RecordingBroker(Broker):
    warrant_type, naming_type, caller_type = RecordingWarrant, RecordingNaming, RecordedCaller
    _warrant: RecordingWarrant

    def _perform(self, caller: Caller) -> None:
        assert isinstance(caller, RecordedCaller)
        caller.warrant = self._warrant
        self._warrant.pending.clear()
        super()._perform(caller)
        self._warrant.report(caller)
