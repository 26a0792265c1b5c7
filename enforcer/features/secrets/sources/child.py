"""Ask a source in a child process: the wait has a limit, and its libraries and threads stay out of the supervisor.

- An answer is limited in size. A child that overruns is killed, with its descendants.
- The child's standard error is discarded, and another library's error is reported only by its type.
"""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Mapping

from enforcer.core.linux import procfs
from enforcer.core.linux.child import start_child
from enforcer.features.secrets.sources.provenance import SecretError

MAX_BYTES = 64 << 10
TIMEOUT_VARIABLE = "ENFORCER_SECRET_TIMEOUT"
_TICK_SECONDS = 0.02


def time_limit(usual: float) -> float:
    """Return the seconds to wait for a source: ENFORCER_SECRET_TIMEOUT, or else ``usual``."""
    text = os.environ.get(TIMEOUT_VARIABLE)
    try:
        seconds = float(text or usual)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 3600:
        raise SecretError(f"{TIMEOUT_VARIABLE} must be a number of seconds, up to 3600")
    return seconds


def run_in_child(work: Callable[[], bytes], environment: Mapping[str, str], seconds: float) -> bytes:
    """Return what ``work`` returns in a child, or what the program that it execs prints. Raises SecretError."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignores it, there would be no status to collect
    answer, answering = os.pipe()
    complaint, complaining = os.pipe()
    # Standard input is the command's, and a traced script would print the value on standard error.
    pid = start_child(
        lambda: _serve(work, environment, answering, complaining),
        streams=(None, answering, None),
        dies_with_parent=False,
    )
    try:
        for fd in (answering, complaining):
            os.close(fd)
        output, status = _collect(pid, answer, seconds)
        if status and (problem := _ready(complaint, 0)):
            raise SecretError(problem.decode(errors="replace"))
    finally:
        for fd in (answer, complaint):
            os.close(fd)
    if status:
        raise SecretError(f"it ended with status {status}; run it yourself to see why")
    return output


def _serve(work: Callable[[], bytes], environment: Mapping[str, str], answer: int, complaint: int) -> int:
    """Write the value to ``answer``, or else the problem to ``complaint``, and return the exit status."""
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.chdir("/")
        os.environ.clear()
        os.environ.update(environment)
        with open(answer, "wb") as stream_out:
            stream_out.write(work())
        return 0
    except BaseException as error:
        # Another library's message may quote what it was reading.
        problem = str(error) if isinstance(error, SecretError) else f"it failed with {type(error).__name__}"
        os.write(complaint, problem.encode(errors="replace")[:2000])
        return 1


def _collect(pid: int, answer: int, seconds: float) -> tuple[bytes, int]:
    """Return the child's output and status.

    This waits for the process and not for the pipe, which an agent that the child started may keep open.
    """
    deadline = time.monotonic() + seconds
    output, ended = b"", 0
    try:
        while len(output) <= MAX_BYTES:
            piece = _ready(answer, 0 if ended else _TICK_SECONDS)
            output += piece or b""
            if not ended:
                ended, status = os.waitpid(pid, os.WNOHANG)
            elif not piece:
                return output, os.waitstatus_to_exitcode(status)
            if not ended and time.monotonic() > deadline:
                raise SecretError(f"there was no answer within {seconds:g} s; {TIMEOUT_VARIABLE} sets the limit")
            if piece == b"" and not ended:
                time.sleep(_TICK_SECONDS / 10)
        raise SecretError(f"it is larger than {MAX_BYTES >> 10} KiB")
    finally:
        if not ended:
            _end_family(pid)
            os.waitpid(pid, 0)


def _end_family(head: int) -> None:
    """Kill a process and its descendants, stopping each first so that it starts no other.

    They share our process group, so that a source can prompt.
    """
    family = [head]
    for pid in family:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
        family += _children(pid)
    for pid in family:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _children(parent: int) -> list[int]:
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            if procfs.parent_and_group(pid)[0] == parent:
                found.append(pid)
    return found


def _ready(fd: int, seconds: float) -> bytes | None:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return os.read(fd, MAX_BYTES) if poll.poll(seconds * 1000) else None
