"""Run a function in a child that is born in a run's cgroup."""

import errno
import fcntl
import os
import pickle
import socket
import struct
import traceback

from enforcer.core.linux import cgroup, mount, process
from enforcer.core.policy.context import Context
from enforcer.core.policy.files.dfa import Extras, compile_dfa
from enforcer.core.policy.files.rules import GRANT_KEYS, READ, RESTRICTION_KEYS, SOCKETS, Files
from enforcer.core.policy.match import globs

SYSTEM = tuple((path, (READ,)) for path in ("/usr", "/etc", "/proc"))
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def outcome(action, *arguments):
    """The name of the error that an action gets, or "ok"."""
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


class Child:
    """Prepares, waits to be told to go on, and sends back what its body returns."""

    def __init__(self, run, body, flags=0, prepare=lambda: None):
        self._line, theirs = socket.socketpair()
        self.pid = cgroup.clone_into(run.cgroup_fd, flags) if run else process.clone(flags)
        if self.pid == 0:
            try:
                self._line.close()
                prepare()
                theirs.send(b".")
                if theirs.recv(1):
                    theirs.sendall(pickle.dumps((body(), "")))
            except BaseException:
                theirs.sendall(pickle.dumps((None, traceback.format_exc())))
            finally:
                os._exit(0)
        theirs.close()
        assert self._line.recv(1) == b"."

    def finish(self):
        """What the body returned, or the child's status if it became another program."""
        with self._line, self._line.makefile("rb") as answer:
            self._line.send(b".")
            data = answer.read()
        status = process.exit_status(os.waitpid(self.pid, 0)[1])
        result, failure = pickle.loads(data) if data else (status, "")
        assert not failure, failure
        return result


def offline(run, body):
    """In a new network namespace, which has loopback and no route out."""

    def loopback_up():
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))

    return Child(run, body, process.CLONE_NEWNET, loopback_up)


def dfa_of(workspace, **texts):
    context = Context({"WORKSPACE": str(workspace)}, str)
    keys = (*GRANT_KEYS, SOCKETS, *RESTRICTION_KEYS)
    patterns = {key: [each for text in texts.get(key, ()) for each in globs.parse(text, context, 1)] for key in keys}
    patterns |= {key: [each.with_subtree() for each in patterns[key]] for key in RESTRICTION_KEYS}
    return compile_dfa(Files(True, patterns, False, True, True, "auto", False), Extras(grants=SYSTEM))


def confined(run, dfa, workspace, body, streams=()):
    """In a view like the sandbox's: a copy of the host's tree, stacked over / and entered by chroot."""

    def enter():
        mount.make_private()
        host = os.open("/", os.O_PATH)
        view = mount.open_tree(host)
        mount.move_mount(view, host)
        os.fchdir(view)
        os.chroot(".")
        os.chdir(workspace)

    child = Child(run, body, process.CLONE_NEWNS, enter)
    if run:
        root = os.open(f"/proc/{child.pid}/root", os.O_PATH)
        run.set_root(root)
        os.close(root)
        run.confine(dfa, streams)
    return child
