"""What the supervisor does for the broker's file redirects."""

import contextlib
import errno
import os

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base.text import shorten
from enforcer.core.broker import protocol
from enforcer.core.linux import procfs
from enforcer.core.linux.channel import Channel
from enforcer.core.linux.seccomp import Listener, Notification
from enforcer.core.policy.verdict import Verdict
from enforcer.core.supervisor.loop import Loop
from enforcer.core.supervisor.notices import Notices
from enforcer.features.redirects.exec.injector import tracer_for
from enforcer.features.redirects.exec.tracee import Substitute


class FileRedirectHandler:
    def __init__(self, loop: Loop, listener: Listener, log: AuditLog, notices: Notices) -> None:
        self._loop = loop
        self._listener = listener
        self._log = log
        self._notices = notices

    def announce(
        self, broker: Channel, thread: int, op: str, path: str, fields: tuple[str, ...], to: str, message: str
    ) -> None:
        def then() -> None:
            with contextlib.suppress(ConnectionError):
                broker.send(protocol.REDIRECTED, None)

        verdict, (pid, program, argv) = Verdict(*fields), procfs.describe(thread)
        self._log.file(verdict, op, path, pid, program, argv, to + path)
        if message:
            path, to, message = self._log.redactor.argv([path, to, message])
            line = f"changes to {shorten(path, 200)} go to {shorten(to, 200)}: {shorten(message, 1000)}"
            self._notices.notifier.notify(pid, verdict.rule_id, f"{line} [{shorten(verdict.rule_id)}]", then)
        else:
            then()

    def repeat(self, thread: int, call: int, path: str, index: int, arguments: tuple[int, ...]) -> None:
        """Have the caller make its call again, with ``path`` as the argument at ``index``."""

        def lay_out(address: int) -> tuple[bytes, tuple[int, ...]]:
            return os.fsencode(path) + b"\0", (*arguments[:index], address, *arguments[index + 1 :])

        try:
            if self._listener.waiting(call):
                trapped = Notification(call, thread, -1, arguments)
                tracer_for(self._loop, self._listener).substitute(trapped, Substitute("", lay_out), lambda result: None)
        except OSError:
            self._listener.answer(call, errno.EACCES)
