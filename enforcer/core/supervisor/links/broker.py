"""Pass trapped calls to the broker, and do for it what only a process outside the sandbox can.

The supervisor reads the arguments because only it always may: under Yama that takes an ancestor, and for a
caller that is not dumpable, the owner of its user namespace.
"""

import errno
import os
import select
from collections import deque
from functools import cached_property

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base import paths
from enforcer.core.broker import protocol
from enforcer.core.linux import memory, procfs
from enforcer.core.linux.channel import Channel
from enforcer.core.linux.seccomp import Listener, Notification
from enforcer.core.plan.scan import Scan
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.verdict import ALLOW, Verdict
from enforcer.core.sandbox.account import Account
from enforcer.core.startup.light import TYPE_CHECKING, Any
from enforcer.core.supervisor.loop import Loop, Task
from enforcer.core.supervisor.notices import Notices
from enforcer.features.live_policy import broker as live_policy_broker

if TYPE_CHECKING:
    from enforcer.features.learning.record.recorder import Recorder
    from enforcer.features.recovery.trash.supervisor import TrashLink
    from enforcer.features.redirects.files.supervisor import FileRedirectHandler

_MAX_NOTICES = 20


class BrokerLink:
    def __init__(
        self,
        loop: Loop,
        listener: Listener,
        requests: Channel,
        questions: Channel,
        created_files: int,
        account: Account,
        log: AuditLog,
        notices: Notices,
    ) -> None:
        self._notices = notices
        self._loop = loop
        self._listener = listener
        self._requests = requests
        self._questions = questions
        self._account = account
        self._log = log
        self.recorder: Recorder | None = None
        self.trash: TrashLink | None = None
        self._told: set[str] = set()
        # Calls that did not fit in the channel. The broker may be waiting for an answer, so we never wait for it.
        self._backlog: deque[tuple[Notification, str]] = deque()
        requests.send(protocol.LISTENER, None, [listener.fd, created_files])
        requests.never_wait()
        loop.watch(questions.fd, self._on_question)

    def pass_on(self, call: Notification, name: str) -> None:
        if self._backlog or not self._send(call, name):
            if not self._backlog:
                self._loop.watch(self._requests.fd, self._on_room, select.POLLOUT)
            self._backlog.append((call, name))

    def apply_patch(self, patterns: dict[str, tuple[Pattern, ...]], scan: Scan) -> Task[None]:
        """The channel keeps its order, so every call that is passed on afterwards meets the new rules."""
        fd = live_policy_broker.packed(patterns, scan)
        try:
            while True:
                try:
                    return self._requests.send(live_policy_broker.PATCH, None, [fd])
                except BlockingIOError:
                    yield None
        finally:
            os.close(fd)

    def _on_room(self, events: int) -> None:
        while self._backlog and self._send(*self._backlog[0]):
            self._backlog.popleft()
        if not self._backlog:
            self._loop.forget(self._requests.fd)

    def _send(self, call: Notification, name: str) -> bool:
        from enforcer.core.supervisor.intercept.arguments import ArgumentReader
        from enforcer.core.supervisor.intercept.decode import DECODERS

        reader = ArgumentReader(call.pid)
        try:
            op, arguments = DECODERS[name](reader, *call.arguments)
            if op == protocol.BY_CALLER:  # which argument is the path, and all of them
                arguments += (int(name == "openat"), call.arguments)
            if self._listener.waiting(call.id):  # or its pid, and all that was read, may be another's
                request = (call.id, call.pid, op, tuple(reader.names), arguments, reader.umask)
                self._requests.send(protocol.CALL, request, reader.fds)
        except BlockingIOError:
            return False
        except OSError as error:
            self._listener.answer(call.id, error.errno or errno.EIO)
        finally:
            for fd in reader.fds:
                os.close(fd)
        return True

    def _on_question(self, events: int) -> None:
        kind, body, fds = self._questions.receive()
        if not kind:
            self._loop.forget(self._questions.fd)  # the broker is init, so the run is ending
        elif kind == protocol.DENIED:
            self._deny(body[0], body[1][0], *body[1][1])
        elif kind == protocol.RESULT:
            self._return(body[0], body[1][0], *body[1][1])
        elif kind == protocol.BY_CALLER:
            self._redirect_handler.repeat(body[0], body[1][0], *body[1][1])
        elif kind == protocol.TRASH and self.trash:
            self.trash.on_question(self._questions, body[0], body[1], fds)
        elif kind == protocol.REDIRECTED:
            self._redirect_handler.announce(self._questions, body[0], *body[1])
        else:
            given: list[int] = []
            try:
                self._questions.send(kind, self._answer(kind, body[0], body[1], fds, given), given)
            except ConnectionError:
                pass
            except OSError as error:
                self._questions.send("error", error.errno)
            finally:
                for fd in (*fds, *given):
                    os.close(fd)

    @cached_property
    def _redirect_handler(self) -> "FileRedirectHandler":
        from enforcer.features.redirects.files.supervisor import FileRedirectHandler

        return FileRedirectHandler(self._loop, self._listener, self._log, self._notices)

    def _answer(self, question: str, thread: int, detail: Any, fds: list[int], given: list[int]) -> object:
        if question == protocol.IDS:
            return procfs.innermost_ids(thread)
        if question == protocol.TOLD:
            self._allow(thread, *detail)
            return None
        if question == protocol.SEEN and self.recorder:
            self.recorder.accessed(thread, *detail)
            return None
        if question == protocol.TERMINAL:
            session, device = procfs.session_and_terminal(thread)
            return session == os.getsid(0), device
        if question == protocol.DESCRIPTOR:
            from enforcer.core.supervisor.intercept.arguments import open_descriptor

            given.append(open_descriptor(thread, detail))
            return None
        from enforcer.core.supervisor.links import git_config

        if question == protocol.GIT_HOOKS:
            return git_config.relative_hooks(detail, self._account)
        denial, directories = git_config.install_if_harmless(fds[0], detail[0], detail[1], self._account)
        return denial and tuple(denial), directories

    def _allow(self, thread: int, rule: str, op: str, path: str, message: str) -> None:
        self._log.file(Verdict(ALLOW, rule, message), op, path, *procfs.describe(thread))
        self._notify(message)

    def _notify(self, message: str) -> None:
        if message not in self._told and len(self._told) < _MAX_NOTICES:
            self._told.add(message)
            last = len(self._told) == _MAX_NOTICES
            self._log.notify([*self._log.redactor.argv([message]), *["more of these are only in the log"] * last])

    def _deny(self, thread: int, call: int, op: str, path: str, verdict: tuple[str, ...], code: int) -> None:
        denial, (pid, program, argv) = Verdict(*verdict), procfs.describe(thread)
        self._log.file(denial, op, path, pid, program, argv)
        # Git goes on after such an error, and leaves the file as if it had been edited.
        adding = denial.remedy.startswith("--unhide") and not os.path.lexists(path)
        if paths.base(program) == "git" and (adding or denial.remedy.startswith("--unprotect")):
            self._notify(f"git cannot change a file: {denial.reason}; run it outside, or with {denial.remedy}")
        self._listener.answer(call, code)

    def _return(self, thread: int, call: int, address: int, data: bytes, value: int) -> None:
        if self._listener.waiting(call):
            self._listener.answer(call, 0 if memory.write(thread, address, data) else errno.EFAULT, value)
