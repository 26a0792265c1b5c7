"""Find and answer the questions of running sessions."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from enforcer.api.sessions import client
from enforcer.api.sessions.store import Session
from enforcer.core.supervisor.control.protocol import ControlError, Message


class Waiting(NamedTuple):
    """A question that waits for an answer, and the run that asked."""

    directory: str
    run: int
    question: Message
    queued: int  # in its run, behind those that are shown

    def answer(self, allow: bool, always: bool, code: str) -> Message:
        arguments = {"id": self.question["id"], "allow": allow, "always": always, "code": code}
        return client.request(self.directory, self.run, "answer", arguments)


def waiting(sessions: Iterable[Session], watching: bool = False) -> Iterator[Waiting]:
    """Yield the questions that wait in these sessions.

    A prompt that is ``watching`` skips a run that does not answer at once, since it will poll again.
    """
    for session in sessions:
        for run in session.live:
            with contextlib.suppress(ControlError if watching else client.GoneError):
                timeout = 1 if watching else client.TIMEOUT_SECONDS
                listing = client.request(session.directory, run.number, "questions", {"watching": watching}, timeout)
                yield from (
                    Waiting(session.directory, run.number, question, listing["queued"])
                    for question in listing["questions"]
                )
