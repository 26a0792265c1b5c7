"""Report each distinct file access of a learning or trial run, once it has succeeded."""

import os

from enforcer.core.broker import protocol
from enforcer.core.broker.access import AccessChecker
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.files.dirops import DirectoryCalls
from enforcer.core.broker.files.shared_dev import SharedDev
from enforcer.core.broker.resolver import ResolvedPath
from enforcer.core.broker.server import Broker
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.policy.files.rules import WRITE
from enforcer.core.policy.verdict import Verdict
from enforcer.features.learning.record.shadow_files import CREATE, REMOVE

_MAX_REMEMBERED = 100_000  # after so many, an access may be reported a second time
_REMOVALS = ("unlink", "rmdir", "rename")


class RecordingAccessChecker(AccessChecker):
    def __init__(self, rules: PathRules, shared: SharedDev) -> None:
        super().__init__(rules, shared)
        self._broker = os.getpid()
        self._reported: set[int] = set()
        self.pending: dict[tuple[str, str], bool] = {}  # of the call being served: whether each is a directory

    def require(self, op: str, access: str, resolved: ResolvedPath, directory: bool | None = None) -> None:
        super().require(op, access, resolved, directory)
        self.note(op, access, resolved)

    def note(self, op: str, access: str, resolved: ResolvedPath) -> None:
        status = resolved.status
        if not resolved.path.startswith("/") or (status and not resolved.name and not status.st_nlink):
            return
        if status and (status.st_dev, status.st_ino, access) in self._streams:  # every policy allows those
            return
        if access == WRITE:
            access = CREATE if status is None else REMOVE if op in _REMOVALS else WRITE
        if hash((access, resolved.path)) not in self._reported:
            self.pending[access, resolved.path] = resolved.is_directory or op == "mkdir"

    def report(self, caller: Caller) -> None:
        """A child that waits for a FIFO leaves it to the broker, whose channel it shares."""
        while self.pending and os.getpid() == self._broker:
            key = next(iter(self.pending))
            if len(self._reported) >= _MAX_REMEMBERED:
                self._reported.clear()
            self._reported.add(hash(key))
            caller.ask(protocol.SEEN, (*key, caller.request.op, self.pending.pop(key)))


class RecordingDirectoryCalls(DirectoryCalls):
    _checker: RecordingAccessChecker

    def _check(self, op: str, resolved: ResolvedPath, denial: Verdict | None) -> None:
        super()._check(op, resolved, denial)
        self._checker.note(op, WRITE, resolved)


class RecordedCaller(Caller):
    """Reports before it answers, while the process can still be described."""

    checker: RecordingAccessChecker

    def succeed(self) -> None:
        self.checker.report(self)
        super().succeed()

    def give(self, fd: int, close_on_exec: bool, sole: bool) -> None:
        self.checker.report(self)
        super().give(fd, close_on_exec, sole)


class RecordingBroker(Broker):
    warrant_type, naming_type, caller_type = RecordingAccessChecker, RecordingDirectoryCalls, RecordedCaller
    _checker: RecordingAccessChecker

    def _perform(self, caller: Caller) -> None:
        assert isinstance(caller, RecordedCaller)
        caller.checker = self._checker
        self._checker.pending.clear()
        super()._perform(caller)
        self._checker.report(caller)
