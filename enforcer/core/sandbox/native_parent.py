"""The process that forks the command, and then becomes the native broker."""

import os
from collections.abc import Callable, Sequence

from enforcer.core.linux import process
from enforcer.core.startup.light import signal

# With one, a slow call would hold up the rest. Every waiting worker wakes for each call, so more would only cost.
_MIN_WORKERS, _MAX_WORKERS = 2, 4
_OTHER_THREADS = 2


def _workers() -> int:
    return max(_MIN_WORKERS, min(len(os.sched_getaffinity(0)), _MAX_WORKERS))


def thread_count() -> int:
    """Return how many threads the native broker will have."""
    return _workers() + _OTHER_THREADS


def become_native_broker(program: int, sockets: Sequence[int], start_command: Callable[[], int]) -> None:
    """Execute the file behind ``program``. ``native/main.c`` names the sockets; they hang up if this fails."""
    try:
        process.prctl(process.PR_SET_CHILD_SUBREAPER, 1)
        command = start_command()
        process.close_all_except([program, *sockets])
        for fd in (0, 1, 2):
            os.close(fd)
        for fd in sockets:
            os.set_inheritable(fd, True)
        os.chdir("/")
        os.execve(program, ["enforcer-broker", *map(str, (command, _workers(), *sockets))], {})
    finally:
        os.kill(os.getpid(), signal.SIGKILL)  # an exit status would pass for the command's
