"""The process that forks the command, and then becomes the native broker."""

import os
from collections.abc import Callable, Sequence

from enforcer.core.linux import process
from enforcer.core.startup.light import signal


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
        os.execve(program, ["enforcer-broker", *map(str, (command, *sockets))], {})
    finally:
        os.kill(os.getpid(), signal.SIGKILL)  # an exit status would pass for the command's
