"""Start one of the enforcer's own programs, and read the lines of JSON that it sends back."""

import contextlib
import json
import os
import pickle
import signal
import sys
from typing import Any

from enforcer.core.startup.light import socket
from enforcer.core.state.dirs import PACKAGE

# -I ignores the environment and the current directory; the path given back is the one that is protected.
_START = "import sys; sys.path[:] = sys.argv[1:]; from {} import main; main()"


class HelperProcess:
    """One of the enforcer's modules, run in a fresh interpreter that gets no variable but LD_LIBRARY_PATH."""

    def __init__(self, module: str, settings: object) -> None:
        self.link, theirs = socket.socketpair()
        self._partial = b""
        search = [*sys.path, os.path.dirname(PACKAGE)]
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        # With no environment, it holds none of the user's secrets. In its own session, Ctrl-C misses it.
        self.pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-c", _START.format(module), *search],
            {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            file_actions=actions,
            setsid=True,
            setsigmask=(),
        )
        self._process = os.pidfd_open(self.pid)
        theirs.close()
        with contextlib.suppress(ConnectionError):  # its death shows in ``read``
            self.link.sendall(pickle.dumps(settings))

    def read(self) -> list[Any] | None:
        """Return the messages that have come. None once the helper has gone, or is silent beyond the link's timeout."""
        try:
            data = self.link.recv(65536)
        except (ConnectionError, TimeoutError):
            return None
        *lines, self._partial = (self._partial + data).split(b"\n")
        return list(map(json.loads, lines)) if data else None

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):  # a clean-up of every descendant may have come first
            signal.pidfd_send_signal(self._process, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        os.close(self._process)
        self.link.close()
