"""Run a function in a forked child.

- A child never returns into its parent's code and runs none of its exit handlers, whatever the function raises.
- An answer is plain bytes, and arrives whole or not at all. Only a caller that trusts its child may unpickle them.
"""

import contextlib
import gc
import os
from collections.abc import Callable, Generator, Iterable, Sequence

from enforcer.core.linux import process
from enforcer.core.startup.light import signal

_HEADER = 8  # bytes, which give an answer's length
_WALL_FACTOR = 100  # a child with a hundredth of a processor still gets all its processor time
_LEAST_WALL_SECONDS = 10.0


def start_child(
    work: Callable[[], int | None],
    *,
    streams: Sequence[int | None] = (),
    keep: Iterable[int] | None = None,
    failure_status: int = 1,
    dies_with_parent: bool = True,
) -> int:
    """Fork a child to run ``work``, and return its pid. The child exits with the result, or with ``failure_status``.

    ``streams`` become its descriptors 0, 1 and 2, with None for /dev/null. If ``keep`` is given, every descriptor above
    2 that is not listed there is closed.
    """
    parent = os.getpid()
    if pid := os.fork():
        return pid
    status = failure_status
    try:
        gc.freeze()  # or a collected object of the parent's could close a descriptor whose number has been reused
        if dies_with_parent:
            process.die_with_parent()
            if os.getppid() != parent:  # too late for that
                os._exit(status)
        for number, fd in enumerate(streams):
            os.dup2(os.open(os.devnull, os.O_RDWR) if fd is None else fd, number)
        if keep is not None:
            process.close_all_except(keep)
        status = work() or 0
    finally:
        os._exit(status)


def kill_and_reap(pid: int) -> None:
    """End a child that has not been waited for, and collect it."""
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def call_in_child(work: Callable[[], bytes], seconds: float | None = None) -> Generator[int, None, bytes | None]:
    """Return what ``work`` returns in a child, or None if it raises, dies or runs out of time.

    ``seconds`` is processor time, so a busy machine does not change the result. A child that blocks uses none, and is
    ended by the clock, much later. The kernel enforces both limits, so they hold inside C code too.

    This is a task for an event loop: it yields a descriptor, to be resumed once that is readable. The child is gone
    when the task ends or is closed.
    """
    read_end, write_end = os.pipe()
    try:
        pid = start_child(lambda: _answer(work, write_end, seconds))
    except OSError:
        os.close(read_end)
        raise
    finally:
        os.close(write_end)
    received = bytearray()
    try:
        while len(received) < _HEADER + int.from_bytes(received[:_HEADER]):
            yield read_end
            if not (chunk := os.read(read_end, 1 << 16)):
                return None
            received += chunk
        return bytes(received[_HEADER:])
    finally:
        os.close(read_end)
        kill_and_reap(pid)


def _answer(work: Callable[[], bytes], fd: int, seconds: float | None) -> None:
    if seconds is not None:
        _die_after(signal.ITIMER_PROF, signal.SIGPROF, seconds)
        _die_after(signal.ITIMER_REAL, signal.SIGALRM, max(_LEAST_WALL_SECONDS, seconds * _WALL_FACTOR))
    answer = work()
    with open(fd, "wb") as pipe:
        pipe.write(len(answer).to_bytes(_HEADER) + answer)


def _die_after(timer: int, number: int, seconds: float) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.setitimer(timer, seconds)
