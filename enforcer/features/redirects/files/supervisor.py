"""What the supervisor does for the broker's file redirects."""

import errno
import os
from collections.abc import Mapping

from enforcer.core.base.text import shorten
from enforcer.core.broker import protocol
from enforcer.core.linux import identity
from enforcer.core.linux.syscall_source import Notification
from enforcer.core.policy.verdict import Verdict
from enforcer.core.supervisor.hooks import RunHook
from enforcer.core.supervisor.links.broker import Question, QuestionHandler
from enforcer.core.supervisor.state import RunState
from enforcer.features.redirects.exec.injector import injector_for
from enforcer.features.redirects.exec.tracee import Substitute
from enforcer.features.redirects.files.section import REDIRECTED


class FileRedirectHook(RunHook):
    """A hook that answers the broker's questions about redirects."""

    def questions(self, state: RunState) -> Mapping[str, QuestionHandler]:
        assert state.source
        self._loop, self._source, self._log, self._notices = state.loop, state.source, state.log, state.notices
        return {
            REDIRECTED: QuestionHandler((str, str, protocol.VERDICT_SHAPE, str, str), self._announce),
            protocol.BY_CALLER: QuestionHandler((str, int, (int,) * 6), self._repeat, awaited=False),
        }

    def _announce(self, question: Question) -> None:
        """Log a change that goes to a copy, and notify the caller."""
        thread, then = question.thread, question.reply
        op, path, fields, to, message = question.detail
        verdict, (pid, program, argv) = Verdict(*fields), identity.describe(thread)
        self._log.file(verdict, op, path, pid, program, argv, to + path)
        if message:
            path, to, message = self._log.redactor.argv([path, to, message])
            line = f"changes to {shorten(path, 200)} go to {shorten(to, 200)}: {shorten(message, 1000)}"
            self._notices.notifier.notify(pid, verdict.rule_id, f"{line} [{shorten(verdict.rule_id)}]", then)
        else:
            then()

    def _repeat(self, question: Question) -> None:
        """Have the caller make its call again, with another path as one of its arguments."""
        thread, call = question.thread, question.call
        path, index, arguments = question.detail
        if index not in (0, 1):
            raise ValueError("expected the position of a path")

        def lay_out(address: int) -> tuple[bytes, tuple[int, ...]]:
            return os.fsencode(path) + b"\0", (*arguments[:index], address, *arguments[index + 1 :])

        try:
            if self._source.waiting(call):
                trapped = Notification(call, thread, -1, arguments)
                injector_for(self._loop, self._source).substitute(trapped, Substitute("", lay_out), lambda result: None)
        except OSError:
            self._source.answer(call, errno.EACCES)
