"""A child that does slow jobs one after another and keeps its state between them, while the loop goes on."""

import errno
import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from enforcer.core.linux.channel import Channel
from enforcer.core.linux.child import kill_and_reap, start_child
from enforcer.core.supervisor.loop import Loop

Work = Callable[[Any, list[int]], object]

_JOB, _DONE, _FAILED = "job", "done", "failed"


class JobResult(NamedTuple):
    """What a job returned, or why it failed."""

    value: Any = None
    code: int = 0  # an errno, if it failed
    problem: str = ""


class _Job(NamedTuple):
    """A job in the queue, and the callback for its result."""

    body: object
    fds: Sequence[int]
    then: Callable[[JobResult], None]


class Worker:
    """A queue of jobs for one child, which is forked for the first job, and again if it has died."""

    def __init__(self, loop: Loop, prepare: Callable[[], Work], keep: Sequence[int] = ()) -> None:
        """``prepare`` is called in the child, which has only the descriptors in ``keep``."""
        self._loop = loop
        self._prepare = prepare
        self._keep = keep
        self._jobs: deque[_Job] = deque()
        self._child: tuple[int, Channel] | None = None
        loop.at_end.append(self._stop)

    def submit(self, body: object, then: Callable[[JobResult], None], fds: Sequence[int] = ()) -> None:
        """Queue a job, whose result goes to ``then``. ``fds`` are closed once the job is over."""
        self._jobs.append(_Job(body, fds, then))
        if len(self._jobs) == 1:
            self._hand_over()

    def _hand_over(self) -> None:
        while self._jobs:
            try:
                self._child = self._child or self._start()
                self._child[1].send(_JOB, self._jobs[0].body, self._jobs[0].fds)
                return
            except OSError as error:
                self._stop()
                self._finish(JobResult(None, errno.EIO, f"its helper process cannot be reached: {error.strerror}"))

    def _on_report(self, events: int) -> None:
        assert self._child
        kind, body, _ = self._child[1].receive()
        if not kind:
            self._stop()
            body = (errno.EIO, "its helper process has died")
        if self._jobs:
            self._finish(JobResult(body) if kind == _DONE else JobResult(None, *body))
            self._hand_over()

    def _finish(self, report: JobResult) -> None:
        job = self._jobs.popleft()
        for fd in job.fds:
            os.close(fd)
        job.then(report)

    def _start(self) -> tuple[int, Channel]:
        ours, theirs = Channel.pair()
        pid = start_child(lambda: _serve(theirs, self._prepare()), keep=[theirs.fd, *self._keep])
        theirs.close()
        self._loop.watch(ours.fd, self._on_report)
        return pid, ours

    def _stop(self) -> None:
        if self._child:
            (pid, channel), self._child = self._child, None
            self._loop.forget(channel.fd)
            channel.close()
            kill_and_reap(pid)


def _serve(channel: Channel, work: Work) -> None:
    while (message := channel.receive())[0]:
        try:
            answer = _DONE, work(*message[1:])
        except OSError as error:
            answer = _FAILED, (error.errno or errno.EIO, error.strerror or "")
        except Exception as error:
            answer = _FAILED, (errno.EIO, str(error)[:1000])
        for fd in message[2]:
            os.close(fd)
        channel.send(*answer)
