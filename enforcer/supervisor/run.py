"""Supervise one sandbox from GO to its exit."""

import contextlib
import errno
import os
import signal

from enforcer.audit.writer import AuditLog
from enforcer.errors import EnforcerError, NotFoundError, RefusedError
from enforcer.linux import process
from enforcer.linux.seccomp import Listener
from enforcer.plan.build import Plan
from enforcer.plan.files import EXECUTE, judge_path
from enforcer.sandbox.account import Account
from enforcer.sandbox.init import EXEC_FAILED, FORWARDED, Command
from enforcer.sandbox.launch import Sandbox
from enforcer.sandbox.spawn import GO
from enforcer.supervisor.gate import Gate
from enforcer.supervisor.loop import Loop
from enforcer.supervisor.proxy_link import ProxyLink


class Supervisor:
    """The FORWARDED signals must already be blocked."""

    def __init__(self, plan: Plan, command: Command, sandbox: Sandbox, account: Account, log: AuditLog) -> None:
        self._plan = plan
        self._command = command
        self._sandbox = sandbox
        self._loop = Loop()
        self._gate = self._proxy = None
        if sandbox.gate is not None:
            decider = None
            if plan.policy.rules or plan.policy.restricts_exec:
                from enforcer.supervisor.exec_decider import ExecDecider

                decider = ExecDecider(plan.policy, command.environment.get("PATH", ""), account.uid, sandbox.init.pid)
            self._gate = Gate(self._loop, Listener(sandbox.gate), sandbox.root, log, decider)
        if plan.policy.network is not None:
            self._proxy = ProxyLink(self._loop, plan.policy.network, sandbox.listeners, account, log)
        self._signals = process.signalfd(FORWARDED)
        self._loop.watch(self._signals, self._forward_signal)
        self._loop.watch(os.pidfd_open(sandbox.init.pid), self._on_exit)

    def run(self) -> int:
        """The command's status. However this ends, nothing of the sandbox is left."""
        init = self._sandbox.init
        try:
            process.prctl(process.PR_SET_DUMPABLE, 0)
            init.channel.send(GO)
            self._loop.run()
        finally:
            if self._loop.running:
                os.kill(init.pid, signal.SIGKILL)
            status = process.exit_status(os.waitpid(init.pid, 0)[1])
            if self._proxy:
                self._proxy.finish()
        kind, body, _ = init.channel.receive()
        if kind:
            raise self._launch_error(body) if kind == EXEC_FAILED else EnforcerError(f"cannot start: {body}")
        return status

    def _on_exit(self, events: int) -> None:
        self._loop.running = False

    def _forward_signal(self, events: int) -> None:
        number, code = process.read_signal(self._signals)
        # The terminal signals the whole job, command included; but a hang-up goes to the session's leader alone.
        if code != process.SI_KERNEL or (number == signal.SIGHUP and os.getsid(0) == os.getpid()):
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._sandbox.command, number)

    def _launch_error(self, code: int) -> EnforcerError:
        name = self._command.argv[0]
        verdict = self._gate.launch if self._gate else None
        if verdict is None or verdict.allowed:
            program = os.path.realpath(os.path.join(self._command.cwd, self._command.program))
            verdict = judge_path(self._plan.policy.files, self._plan.view, EXECUTE, program)
        if not verdict.allowed:
            remedy = f"; to allow it: {verdict.remedy}" * bool(verdict.remedy)
            return RefusedError(f"{name} is refused: {verdict.reason} [{verdict.rule_id}]{remedy}")
        if code == errno.ENOENT:
            return NotFoundError(f"{name}: it or its interpreter does not exist inside the sandbox")
        hint = "; if it needs an interpreter or libraries elsewhere, grant them with --read" * (code == errno.EACCES)
        return RefusedError(f"cannot start {name}: {os.strerror(code)}{hint}")
