"""Stop a session's runs, and remove what is kept of it."""

import contextlib
import fcntl
import os
import select
import shutil
import signal

from enforcer.api.sessions import client
from enforcer.api.sessions import store as catalogue
from enforcer.api.sessions.store import Run, Session
from enforcer.core.audit import segments as parts
from enforcer.core.base.errors import EnforcerError
from enforcer.core.supervisor.control.protocol import ControlError
from enforcer.core.supervisor.control.run_record import LOG, POLICY, REMOVED

_ANSWER_SECONDS = 3
_WIND_UP_SECONDS = 10  # for the supervisor to hear its helpers out and log the exit


def stop(session: Session, grace: int) -> None:
    """Returns once every run has ended. Each command gets SIGTERM, and its sandbox SIGKILL after ``grace``."""
    with contextlib.ExitStack() as held:
        supervisors = []
        for run in session.live:
            if (handle := _supervisor(session, run)) is not None:
                held.callback(os.close, handle)
                supervisors.append(handle)
                _signal(handle, signal.SIGCONT)
                try:
                    client.request(session.folder, run.number, "stop", {"grace": grace}, _ANSWER_SECONDS)
                except ControlError:
                    _signal(handle, signal.SIGTERM)  # which it passes on, if it can
        for handle in supervisors:
            if not select.select([handle], [], [], grace + _WIND_UP_SECONDS)[0]:
                _signal(handle, signal.SIGKILL)  # the sandbox does not outlive it
                select.select([handle], [], [])


def _supervisor(session: Session, run: Run) -> int | None:
    """A pidfd, or None if the run has ended. The lock is looked at again, as the pid may have been reused."""
    if not run.pid:
        raise EnforcerError(f"session {session.id} runs in another container or on another machine; stop it there")
    try:
        handle = os.pidfd_open(run.pid)
    except ProcessLookupError:
        return None
    if (now := catalogue.read_run(session.folder, run.number)) and now.pid == run.pid:
        return handle
    os.close(handle)
    return None


def _signal(handle: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(handle, number)


def remove(session: Session, with_log: bool) -> bool:
    """False, with nothing removed, if it is running."""
    try:
        folder = os.open(session.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return True
    try:
        with contextlib.suppress(OSError):  # against a run that is joining; NFS locks no folder
            fcntl.flock(folder, fcntl.LOCK_EX)
        if (now := catalogue.read(session.folder)) and now.live:
            return False
        names = set(os.listdir(folder))
        if with_log or not any(parts.belongs(LOG, name) for name in names):
            shutil.rmtree(session.folder)
            return True
        os.close(os.open(REMOVED, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=folder))
        for name in (name for name in names if name == POLICY or name.startswith("run-")):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
        return True
    finally:
        os.close(folder)
