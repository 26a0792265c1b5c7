"""Start a run that outlives its terminal.

    caller -> pty server -> supervisor -> the sandbox

The pty server leaves the caller's terminal session, and gives the supervisor a new terminal. It keeps the caller's
streams, and the caller waits, until the command has started or has failed to.
"""

import contextlib
import fcntl
import gc
import os
import pickle
import signal
import termios
from collections.abc import Callable, Iterable
from typing import NoReturn

from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import notice
from enforcer.core.linux import process, procfs
from enforcer.core.linux.channel import Channel
from enforcer.core.linux.libc import memfd_create, pidfd_open
from enforcer.core.policy.redaction import Redactor
from enforcer.core.supervisor.control import run_record
from enforcer.core.supervisor.control.server import ControlServer
from enforcer.core.supervisor.loop import Loop
from enforcer.core.supervisor.run import Notify, Run
from enforcer.features.detach.client import terminal_size
from enforcer.features.detach.pty_server import PtyServer

_NOTICE, _ENTRY, _COMMAND, _FAILED = "notice", "entry", "command", "failed"
_PF_FORKNOEXEC = 0x40
_IUTF8 = 0x4000
_POLL_SECONDS = 0.005
_LINGER_SECONDS = 10  # for viewers to take the last output

Prepare = Callable[[Notify], Run]
Supervise = Callable[[Run, Callable[[int], None]], int]


def detach(prepare: Prepare, supervise: Supervise, notify: Notify, uid: int) -> int:
    """Print the session's id and return 0, or report why the command did not start and return that status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    outcome, report = os.pipe()
    if (pty_server := os.fork()) == 0:
        _run_and_exit(lambda: _Detached(report, notify).run(prepare, supervise, uid))
    os.close(report)
    try:
        if status := os.read(outcome, 1):
            return status[0]
    except KeyboardInterrupt:
        os.kill(pty_server, signal.SIGKILL)  # which hangs the run's terminal up
        raise
    raise EnforcerError("the run could not be detached")


def _run_and_exit(body: Callable[[], int]) -> NoReturn:
    """Run ``body`` in a forked child, and exit with its status."""
    status = EnforcerError.status
    try:
        status = body()
    except Exception as error:
        notice(f"failed: {error if isinstance(error, OSError) else repr(error)}")
    finally:
        os._exit(status)


def _supervise(prepare: Prepare, supervise: Supervise, notify: Notify, terminal: int, channel: Channel) -> int:
    """Become the supervisor, on the new terminal, and report the launch to the pty server."""
    os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for fd in (0, 1, 2):
        os.dup2(terminal, fd)
    process.close_all_except([channel.fd])
    # Under nohup, or in the background of a script, these come ignored. The new terminal's keys must work.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)

    def send(kind: str, body: object, *fds: int) -> None:
        with contextlib.suppress(OSError):  # the pty server stops listening once the command has started
            channel.send(kind, body, fds)

    def notify_both(messages: Iterable[str]) -> None:
        for message in messages:
            notify([message])
            send(_NOTICE, message[:10_000])

    try:
        run = prepare(notify_both)
        with open(memfd_create("redactor"), "w+b") as redactor:  # it may be larger than a message
            pickle.dump(run.redactor, redactor)
            redactor.seek(0)
            send(_ENTRY, (run.record.path, run.record.number), redactor.fileno())
        return supervise(run, lambda command: send(_COMMAND, procfs.pid_of(command)))
    except (EnforcerError, OSError) as error:
        send(_FAILED, str(error)[:10_000])
        notice(str(error))
        return error.status if isinstance(error, EnforcerError) else EnforcerError.status


class _Detached:
    """The pty server's process: it starts the supervisor, releases the caller, and stores the last output."""

    def __init__(self, report: int, notify: Notify) -> None:
        self._report: int | None = report
        self._notify = notify
        self._redactor = Redactor({})
        self._loop = Loop()
        self._session, self._socket = "", ""
        self._directory = self._output = -1
        self._launched = self._failed = self._channel_closed = False

    def run(self, prepare: Prepare, supervise: Supervise, uid: int) -> int:
        os.setsid()
        process.close_all_except([self._report or 0])
        master, terminal = os.openpty()
        os.fchown(terminal, uid, -1)
        rows, columns = terminal_size() or (24, 80)
        termios.tcsetwinsize(terminal, (rows, columns))
        modes = termios.tcgetattr(terminal)
        modes[0] |= _IUTF8  # so that erasing takes a whole character
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        self._channel, theirs = Channel.pair()
        if (supervisor := os.fork()) == 0:
            _run_and_exit(lambda: _supervise(prepare, supervise, self._notify, terminal, theirs))
        theirs.close()
        process.prctl(process.PR_SET_DUMPABLE, 0)
        os.chdir("/")
        gc.enable()
        self._pty_server = PtyServer(self._loop, master)
        self._loop.watch(self._channel.fd, self._receive)
        self._loop.watch(ended := pidfd_open(supervisor), lambda _: self._leave_loop())
        self._loop.run()
        self._loop.forget(ended)
        return self._finish(process.exit_status(os.waitpid(supervisor, 0)[1]))

    def _leave_loop(self) -> None:
        self._loop.running = False

    def _receive(self, events: int = 0) -> None:
        kind, body, fds = self._channel.receive()
        if kind == _NOTICE:
            self._notify([body])
        elif kind == _FAILED:
            self._failed = True
            notice(body)
        elif kind == _ENTRY:
            with open(fds[0], "rb") as redactor:
                self._redactor = pickle.load(redactor)
            self._open(*body)
        elif kind == _COMMAND:
            self._launched = True
            self._await_exec(body)
        else:
            self._channel_closed = True
            self._leave_loop()  # the supervisor is exiting

    def _open(self, path: str, number: int) -> None:
        self._session, self._socket = os.path.basename(path), run_record.run_file(number, run_record.TERMINAL)
        self._directory = os.open(path, os.O_PATH)
        self._output = os.open(
            run_record.run_file(number, run_record.OUTPUT), run_record.NEW_FILE, 0o600, dir_fd=self._directory
        )
        ControlServer(self._loop, run_record.listen(self._directory, self._socket), {"attach": self._pty_server.attach})

    def _await_exec(self, command: int) -> None:
        """Release the caller once the command has been executed. If it has gone instead, the supervisor says how."""
        with contextlib.suppress(OSError, IndexError):
            flags = int(procfs.stat_fields(command)[6])
            if flags & _PF_FORKNOEXEC:
                self._loop.after(_POLL_SECONDS, lambda: self._await_exec(command))
            else:
                self._release(0)

    def _release(self, status: int) -> None:
        """Give up the caller's streams, and send the caller the status to exit with."""
        if (report := self._report) is None:
            return
        self._report = None
        self._loop.forget(self._channel.fd)
        self._channel.close()
        if status == 0:
            with contextlib.suppress(OSError):
                os.write(1, f"{self._session}\n".encode())
        nothing = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(nothing, fd)
        with contextlib.suppress(OSError):
            os.write(report, bytes([status]))
        os.close(report)

    def _finish(self, status: int) -> int:
        while self._report is not None and not self._channel_closed:
            self._receive()
        self._pty_server.finish(status)
        if self._session:
            with contextlib.suppress(OSError):
                os.write(self._output, self._redactor.text(self._pty_server.scrollback.text()).encode())
            with contextlib.suppress(OSError):
                os.unlink(self._socket, dir_fd=self._directory)
        self._release(0 if self._launched and not self._failed else status or EnforcerError.status)
        self._loop.running = bool(self._pty_server.viewers)
        self._pty_server.on_alone = self._leave_loop
        signal.alarm(_LINGER_SECONDS)
        self._loop.run()
        return 0
