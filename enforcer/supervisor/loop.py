"""A poll loop. Work that takes time is a generator, so that it never holds up other work."""

import select
from collections.abc import Callable, Generator
from typing import TypeVar

T = TypeVar("T")
# Yields a descriptor to sleep until it is readable, or None to let others have a turn.
Task = Generator[int | None, None, T]


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._runnable: list[Task[None]] = []
        self.running = True

    def watch(self, fd: int, handler: Callable[[int], None]) -> None:
        """Call ``handler`` with the poll events whenever ``fd`` is readable or hung up."""
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def forget(self, fd: int) -> None:
        del self._handlers[fd]
        self._poll.unregister(fd)

    def advance(self, task: Task[None]) -> None:
        for fd in task:
            if fd is None:
                self._runnable.append(task)
            else:
                self._sleep(task, fd)
            return

    def _sleep(self, task: Task[None], fd: int) -> None:
        def wake(events: int) -> None:
            self.forget(fd)
            self.advance(task)

        self.watch(fd, wake)

    def run(self) -> None:
        while self.running:
            ready = [(fd, self._handlers[fd], events) for fd, events in self._poll.poll(0 if self._runnable else None)]
            for fd, handler, events in ready:
                if self._handlers.get(fd) is handler:  # an earlier handler may have closed it
                    handler(events)
            if self._runnable:
                self.advance(self._runnable.pop(0))
