"""Start the proxy when the sandbox first uses the network, and log what it reports."""

import _socket
import contextlib
import os
import select
import signal
import sys
from typing import Any

from enforcer.audit.writer import AuditLog
from enforcer.errors import EnforcerError
from enforcer.plan.build import Plan
from enforcer.plan.network import PROXY_ROLES
from enforcer.policy.hosts import join_port
from enforcer.policy.verdict import Verdict
from enforcer.sandbox.launch import Sandbox
from enforcer.sandbox.site import Site
from enforcer.store.places import PACKAGE
from enforcer.supervisor.loop import Loop

# -I ignores the environment and the current directory; the path given back is the one that is protected.
_START = "import sys; sys.path[:] = sys.argv[1:]; from enforcer.proxy.main import main; main()"
_SHUTDOWN_SECONDS = 20  # of silence; a proxy that has only just been started may still be importing


class ProxyLink:
    def __init__(self, loop: Loop, plan: Plan, site: Site, sandbox: Sandbox, log: AuditLog, kernel: Any = None) -> None:
        """``kernel`` is the run's ``ebpf.run.Run`` where the cgroup programs are in use."""
        listeners = [(role, fd) for role, fd in sandbox.handed if role in PROXY_ROLES]
        account = site.account
        self._loop = loop
        self._kernel = kernel
        self._settings = (plan.policy.network, listeners, account.uid, account.gid, account.groups)
        self._listeners = [fd for _, fd in listeners]
        self._log = log
        self.pid = 0
        self._partial = b""
        for fd in self._listeners:
            loop.watch(fd, self._start)

    def _start(self, events: int) -> None:
        import pickle

        self._link, theirs = _socket.socketpair()
        for fd in self._listeners:
            self._loop.forget(fd)
            os.set_inheritable(fd, True)
        search = [*sys.path, os.path.dirname(PACKAGE)]
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        # With no environment, the proxy holds none of the user's secrets. In its own session, Ctrl-C misses it.
        self.pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-c", _START, *search],
            {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            file_actions=actions,
            setsid=True,
            setsigmask=(),
        )
        theirs.close()
        for fd in self._listeners:
            os.close(fd)
        with contextlib.suppress(ConnectionError):  # its death is reported below
            self._link.sendall(pickle.dumps(self._settings))
        self._loop.watch(self._link.fileno(), self._on_report)

    def _on_report(self, events: int) -> None:
        if not self._read():
            raise EnforcerError("the proxy has died, so the run stops")

    def _read(self) -> bool:
        import json

        try:
            data = self._link.recv(65536)
        except (ConnectionError, TimeoutError):
            return False
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            event, host, port, *fields = json.loads(line)
            host, *fields = map(self._log.redactor.text, (host, *fields))
            subject = f"{'look up' if event == 'dns' else 'connect'} {join_port(host, port)}"
            where = {"host": host} if event == "dns" else {"host": host, "port": port}
            self._log.verdict(event, Verdict(*fields), subject, where)
        return bool(data)

    def finish(self) -> None:
        """Hear the proxy out, then make sure that it has gone."""
        if not self.pid:
            queues = select.poll()
            for fd in self._listeners:
                queues.register(fd, select.POLLIN)
            if not queues.poll(0):
                return
            self._start(select.POLLIN)  # the sandbox's first use of the network was also its last act
        try:
            self._link.settimeout(_SHUTDOWN_SECONDS)
            self._link.shutdown(_socket.SHUT_WR)
            while self._read():
                pass
        finally:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
