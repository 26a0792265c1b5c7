"""Pid 1 of the sandbox: builds it, starts the command, and reaps. When it exits, the kernel ends the rest."""

import errno
import os
import signal
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.linux import process, seccomp
from enforcer.linux.channel import Channel
from enforcer.plan.build import Plan
from enforcer.plan.host import LANDLOCK, SECCOMP_NOTIFY, USERNS
from enforcer.sandbox import egress, grants, mounts
from enforcer.sandbox.account import Account
from enforcer.sandbox.artefacts import Batches, Filters
from enforcer.sandbox.layer_error import needing
from enforcer.sandbox.spawn import GO, READY, finish

# Blocked in the supervisor, which passes them on to the command, and so in init.
FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
EXEC_FAILED = "exec-failed"
COMMAND, ROOT, GATE = "command", "root", "gate"  # descriptors handed out, beside the proxy's listeners


class Command(NamedTuple):
    program: str
    argv: list[str]
    environment: dict[str, str]
    cwd: str
    blocked_signals: frozenset[int]  # as the enforcer's caller had them


class Init(NamedTuple):
    plan: Plan
    command: Command
    account: Account
    filters: Filters
    batches: Batches | None

    def run(self, channel: Channel) -> int:
        process.close_all_except([channel.fd])
        with needing(USERNS):
            proc = mounts.new_proc()
        ipv6 = self.batches is not None and egress.configure(self.batches, self.plan.egress.steered)
        listeners = egress.open_listeners(self.plan.egress, ipv6)
        environment = self.command.environment
        if listeners:
            environment = environment | egress.proxy_variables(listeners[0][1].getsockname()[1])
        umask = os.umask(0)
        mounts.ViewBuilder(self.plan.view, proc, (self.account.uid, self.account.gid)).enter()
        os.umask(umask)
        os.chdir(self.command.cwd)
        process.drop_privileges(self.account.uid, self.account.gid, self.account.groups)
        # If the supervisor died before this, the command never hears GO.
        process.die_with_parent()
        handed = [(ROOT, os.open("/", os.O_PATH)), *((role, listener.detach()) for role, listener in listeners)]
        if (command := os.fork()) == 0:
            finish(channel, lambda: self._become_command(channel, handed, environment))
        os.closerange(0, 2**31 - 1)
        while True:
            pid, status = os.wait()
            if pid == command:
                return process.exit_status(status)

    def _become_command(self, channel: Channel, handed: list[tuple[str, int]], environment: dict[str, str]) -> int:
        if LANDLOCK in self.plan.layers:  # init stays outside the domain, where no signal or trace reaches it
            grants.build_ruleset(self.plan).restrict_self()
        handed.append((COMMAND, os.pidfd_open(os.getpid())))
        if SECCOMP_NOTIFY in self.plan.layers:
            with needing(SECCOMP_NOTIFY):
                handed.append((GATE, seccomp.install_with_listener(self.filters.gate)))
        channel.send(READY, [role for role, _ in handed], [fd for _, fd in handed])
        process.close_all_except([channel.fd])  # which itself closes on exec
        if channel.receive()[0] != GO:
            return EnforcerError.status
        process.prctl(process.PR_SET_DUMPABLE, 1)  # the gate reads this exec too; nothing else is inside yet
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.command.blocked_signals)
        seccomp.install(self.filters.deny)
        channel.send(EXEC_FAILED, _exec(self.command.program, self.command.argv, environment))
        return EnforcerError.status


def _exec(program: str, argv: list[str], environment: dict[str, str]) -> int | None:
    """Returns only on failure, with the error's number."""
    try:
        os.execve(program, argv, environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC and program != "/bin/sh":  # a script with no #! line, as execvp has it
            return _exec("/bin/sh", ["sh", program, *argv[1:]], environment)
        return error.errno
