"""The exec gate: answers each seccomp notification, after its verdict is in the log."""

import ctypes
import errno
import os
import stat
from collections.abc import Callable
from functools import partial

from enforcer.core.audit.writer import AuditLog
from enforcer.core.linux import procfs
from enforcer.core.linux.memory import Memory
from enforcer.core.linux.mount import AT_FDCWD
from enforcer.core.linux.seccomp import Listener, Notification
from enforcer.core.plan.files.path_rules import EXECUTE, PathRules
from enforcer.core.policy.verdict import ALLOW, DEFAULT_ALLOW, DENY, LAUNCH, REDIRECT, Verdict
from enforcer.core.startup.light import TYPE_CHECKING, TypeVar
from enforcer.core.supervisor.intercept.path_lookup import Found, Lookup, exec_target
from enforcer.core.supervisor.loop import Loop, Task

if TYPE_CHECKING:
    from enforcer.core.supervisor.exec.decider import Evaluated, ExecDecider
    from enforcer.core.supervisor.links.ebpf import KernelLink
    from enforcer.core.supervisor.notices import Notices
    from enforcer.features.approvals.exec import ExecApprovals
    from enforcer.features.learning.record.recorder import Recorder
    from enforcer.features.recovery.checkpoints.exec_hook import Checkpointer
    from enforcer.features.redirects.exec.supervisor import ExecRedirector

T = TypeVar("T")

# The kernel would fail the call the same way, so there is nothing to evaluate.
_DOOMED = frozenset((errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.E2BIG, errno.ENAMETOOLONG))


class Gate:
    """With no ``decider`` the policy allows every program, and the gate only logs."""

    def __init__(
        self,
        loop: Loop,
        listener: Listener,
        root: int,
        log: AuditLog,
        decider: "ExecDecider | None",
        files: PathRules | None,
        kernel: "KernelLink | None",
        notices: "Notices",
        asker: "Callable[[], ExecApprovals]",
    ) -> None:
        """``files`` is given where no mount and no Landlock rule could stop a file from being executed."""
        self._loop = loop
        self._listener = listener
        self._root = root
        self._log = log
        self.decider = decider
        self._files = files
        self._kernel = kernel  # where it checks that what runs is what was evaluated
        self._notices = notices
        self._asker = asker
        self._steering: ExecRedirector | None = None  # from the first redirect on
        self._launched_with: list[str] = []  # the variables
        self.launch: Verdict | None = None
        self.recorder: Recorder | None = None
        self.checkpointer: Checkpointer | None = None

    def evaluate(self, call: Notification, name: str) -> None:
        self._loop.advance(self._exec(call, name))

    def _exec(self, call: Notification, name: str) -> Task[None]:
        path, cwd, pid, ppid, found = "", "", call.pid, 0, None
        argv: list[str] = []
        outcome = None
        try:
            path, argv_address, memory = exec_target(call, name)
            cwd = os.readlink(f"/proc/{call.pid}/cwd")
            lookup = Lookup(self._root, call.pid, cwd)
            found = lookup.find(path)
            if not stat.S_ISREG(found.status.st_mode):
                raise PermissionError(errno.EACCES, "not a regular file")
            argv = memory.argv(argv_address)
            self._launched_with = self._launched_with if self.launch else memory.argv(call.arguments[2])
            pid, ppid = procfs.process_and_parent(call.pid)
            verdict = DEFAULT_ALLOW
            if self.decider and (self._kernel or not self.decider.is_unruled(found)):
                verdict = yield from self._decide(call, name, memory, lookup, found, argv)
                if verdict.action == REDIRECT:
                    following = self._start_redirector().follow(
                        self.decider, call.pid, lookup, verdict, self.launch is None
                    )
                    verdict, outcome = yield from self._while_waiting(call, following)
            if verdict.allowed and (self._files or self.recorder or self.checkpointer):
                verdict = yield from self._while_waiting(
                    call, self._admit(call, name, lookup, found, argv, pid, verdict)
                )
        except OSError as error:
            if not self._listener.waiting(call.id):
                return
            if error.errno in _DOOMED and (not ppid or error.errno == errno.ENOENT):
                self._listener.answer(call.id, error.errno)
                return
            verdict = Verdict(DENY, "<error>", f"the exec could not be judged: {error.strerror}")
        exe, resolved = (found.asked or path, found.resolved) if found else (path, "")
        if outcome:
            self._start_redirector().redirect(
                call, name, (pid, ppid, exe, resolved, cwd, argv), verdict, outcome, self.launch is None
            )
            return
        if self.launch is None:
            verdict = self.launch = LAUNCH if verdict.allowed else verdict
        self._log.execve(verdict, pid, ppid, exe, resolved, cwd, argv)
        if verdict.action == ALLOW:
            self._listener.proceed(call.id)
        else:
            self._refuse(call, pid, exe, verdict)

    def _admit(
        self, call: Notification, name: str, lookup: Lookup, found: Found, argv: list[str], pid: int, verdict: Verdict
    ) -> Task[Verdict]:
        """What still stands between an exec that the rules allow and its start."""
        if self._files and (denial := _file_denial(self._files, lookup, found, argv)):
            return denial
        if self.recorder:
            yield from self.recorder.executing(lookup, found, argv, pid, 0 if self.launch is None else call.pid)
        if self.checkpointer:
            verdict = yield from self.checkpointer.hold(call, name, lookup, found, argv, verdict)
        return verdict

    def _start_redirector(self) -> "ExecRedirector":
        from enforcer.features.redirects.exec.supervisor import ExecRedirector

        if self._steering is None:
            self._steering = ExecRedirector(
                self._loop, self._listener, self._log, self._notices, self._on_failed_launch
            )
        return self._steering

    def _on_failed_launch(self, denial: Verdict) -> None:
        """Of the command itself, the supervisor's own error tells."""
        self.launch = denial

    def _refuse(self, call: Notification, pid: int, exe: str, verdict: Verdict) -> None:
        """The caller is told first. Of the command itself, the supervisor's own error tells."""
        answer = partial(self._listener.answer, call.id, errno.EACCES)
        if verdict is self.launch or not self._listener.waiting(call.id):
            answer()
            return
        exe, reason, remedy = self._log.redactor.argv([exe, verdict.reason, verdict.remedy])
        self._notices.notifier.denied_exec(pid, exe, verdict._replace(reason=reason, remedy=remedy), answer)

    def _decide(
        self, call: Notification, name: str, memory: Memory, lookup: Lookup, found: Found, argv: list[str]
    ) -> Task[Verdict]:
        assert self.decider
        launch = self.launch is None
        expect = None
        if self._kernel:
            expect = partial(self._kernel.expect, call.pid, _as_spelled(call, name, memory), argv, lookup)
        spared = self._steering.spared(call.pid, memory, call.arguments[0], argv) if self._steering else ()

        def asking(evaluated: "Evaluated", again: "Callable[[], Task[Evaluated]]") -> Task[Verdict]:
            return self._asker().hold(call, name, lookup, argv, evaluated, again, self._launched_with)

        task = self.decider.decide(
            lookup, found, argv, 0 if launch else call.pid, launch, expect, spared=spared, asking=asking
        )
        return self._while_waiting(call, task)

    def _while_waiting(self, call: Notification, task: Task[T]) -> Task[T]:
        """Stops hashing a huge file as soon as nobody waits for the answer."""
        try:
            while True:
                yield next(task)
                if not self._listener.waiting(call.id):
                    raise ProcessLookupError(errno.ESRCH, "the caller has gone")
        except StopIteration as finished:
            value: T = finished.value
            return value
        finally:
            task.close()


def _file_denial(files: PathRules, lookup: Lookup, found: Found, argv: list[str]) -> Verdict | None:
    """The loader is evaluated together with the program that it is asked to run."""
    run = [found]
    if os.path.basename(found.resolved).startswith(("ld-linux", "ld-musl", "ld-2.")):
        from enforcer.core.supervisor.exec.programs import loaded_by

        run += [lookup.find(loaded[0])] if (loaded := loaded_by(argv)) else []
    named = (each.resolved.removesuffix(" (deleted)") for each in run if not each.resolved.startswith("/memfd:"))
    return next(filter(None, (files.denial(EXECUTE, path, False) for path in named)), None)


def _as_spelled(call: Notification, name: str, memory: Memory) -> str:
    """The file's name as the kernel gives it to an interpreter."""
    if name == "execve":
        return memory.path(call.arguments[0])
    directory, path = ctypes.c_int(call.arguments[0]).value, memory.path(call.arguments[1])
    return path if directory == AT_FDCWD or path.startswith("/") else f"/dev/fd/{directory}" + f"/{path}" * bool(path)
