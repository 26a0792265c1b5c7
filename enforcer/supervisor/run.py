"""Supervise one sandbox from GO to its exit."""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from enforcer.audit.writer import AuditLog
from enforcer.errors import EnforcerError, NotFoundError, RefusedError, TimeLimitError
from enforcer.linux import process
from enforcer.linux.channel import Channel
from enforcer.linux.seccomp import Listener
from enforcer.plan.build import Plan
from enforcer.plan.host import BPF_CGROUP, USERNS
from enforcer.plan.path_rules import EXECUTE
from enforcer.sandbox import reaper
from enforcer.sandbox.account import acting_as
from enforcer.sandbox.command import COMMAND, EXEC_FAILED, FORWARDED, GATE, Command
from enforcer.sandbox.init import MASKING, QUESTIONS, REQUESTS, ROOT, STOPPED
from enforcer.sandbox.launch import Sandbox
from enforcer.sandbox.site import Site
from enforcer.sandbox.spawn import GO
from enforcer.sessions.entry import Entry
from enforcer.supervisor.broker_link import BrokerLink
from enforcer.supervisor.dispatch import Dispatch, Handler
from enforcer.supervisor.gate import Gate
from enforcer.supervisor.loop import Loop
from enforcer.supervisor.masker_link import MaskerLink
from enforcer.supervisor.notices import Notices
from enforcer.supervisor.proxy_link import ProxyLink
from enforcer.supervisor.terminal import Terminal

if TYPE_CHECKING:
    from enforcer.ebpf.run import Run
    from enforcer.secrets.offers import Offers
    from enforcer.supervisor.approvals import Desk
    from enforcer.supervisor.companion import Companion
    from enforcer.supervisor.exec_asker import ExecAsker
    from enforcer.supervisor.requests import Requests

_GRACE_SECONDS = 5  # between SIGTERM and SIGKILL
_CLOCK_REALTIME_COARSE = 5  # the clock that file times come from


class Supervisor:
    """The FORWARDED signals must already be blocked."""

    def __init__(
        self,
        plan: Plan,
        command: Command,
        sandbox: Sandbox,
        site: Site,
        log: AuditLog,
        run: "Run | None",
        offers: "Offers | None",
    ) -> None:
        self._offers = offers
        self._plan = plan
        self._command = command
        self._sandbox = sandbox
        self._loop = Loop()
        self._site = site
        self._log = log
        self._started_ns = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
        self._proxy: ProxyLink | None = None
        self._broker: BrokerLink | None = None
        self._account = site.account
        self._notices = Notices(self._loop, log.tell, site.account, sandbox.init.pid)
        self._kernel = None
        self._ledger = os.memfd_create("ledger") if plan.brokering.runs else -1  # from the broker to the masker
        if run:
            from enforcer.supervisor.kernel_link import KernelLink

            self._kernel = KernelLink(self._loop, plan, run, sandbox.fds(ROOT)[0], site.cache, log, self._notices)
        self.witness = None
        if plan.policy.trial:
            from enforcer.supervisor.witness import Witness

            self.witness = Witness(plan.policy.trial, plan, site, command, sandbox.init.pid, log)
        self._gate = self._start_gate(Listener(sandbox.fds(GATE)[0]), log) if sandbox.fds(GATE) else None
        self._helpers: list[ProxyLink | MaskerLink] = []
        if plan.policy.network is not None:
            proxy = ProxyLink(self._loop, plan, site, sandbox, log, run if BPF_CGROUP in plan.layers else None)
            proxy.notices, proxy.desk = self._notices, lambda: self._desk
            self._proxy = proxy
            self._helpers.append(proxy)
        if plan.brokering.masks_again:
            self._helpers.append(MaskerLink(self._loop, plan, site.account.uid, [*sandbox.fds(MASKING), self._ledger]))
        self._signals = process.signalfd(FORWARDED)
        self._loop.watch(self._signals, self._forward_signal)
        self._timed_out = False
        if plan.policy.limits.timeout:
            self._loop.after(plan.policy.limits.timeout, self._on_timeout)
            process.continue_after(plan.policy.limits.timeout)  # the command can have the job suspended
        self._terminal = Terminal(sandbox.fds(COMMAND)[0])
        self._failure: tuple[str, Any] | None = None
        self._loop.watch(sandbox.init.channel.fd, self._on_report)
        self._loop.watch(os.pidfd_open(sandbox.init.pid), self._on_exit)

    def _start_gate(self, listener: Listener, log: AuditLog) -> Gate:
        plan, sandbox = self._plan, self._sandbox
        self._listener = listener
        decider = broker = None
        # Beside the LSM every exec that the gate sees must be announced to the kernel, which the decider does.
        if plan.policy.rules or plan.policy.restricts_exec or (plan.brokering.execs and plan.brokering.in_kernel):
            from enforcer.supervisor.exec_decider import ExecDecider

            decider = ExecDecider(
                plan.policy, self._command.environment.get("PATH", ""), self._account.uid, sandbox.init.pid
            )
        if plan.brokering.runs:
            requests, questions = (Channel.of(sandbox.fds(role)[0]) for role in (REQUESTS, QUESTIONS))
            link = BrokerLink(
                self._loop, listener, requests, questions, self._ledger, self._account, log, self._notices
            )
            broker, link.witness = link.pass_on, self.witness
            self._broker = link
            if plan.brokering.trash:
                from enforcer.supervisor.trash_link import TrashLink

                link.trash = TrashLink(self._loop, self._site, plan.policy.files.trash_quota, log)
        files = plan.rules if plan.brokering.everything else None
        gate = Gate(
            self._loop,
            listener,
            sandbox.fds(ROOT)[0],
            log,
            decider,
            files,
            self._kernel if plan.brokering.in_kernel else None,
            self._notices,
            lambda: self._exec_asker,
        )
        gate.witness = self.witness
        if plan.policy.auto_checkpoints:
            from enforcer.supervisor.checkpointer import Checkpointer

            gate.checkpointer = Checkpointer(self._loop, self._site, sandbox.fds(ROOT)[0], log)
        judge: Handler = gate.judge
        if self._offers:
            from enforcer.supervisor.secret_broker import SecretBroker

            judge = SecretBroker(self._loop, plan, sandbox, self._offers, log).watching(judge)
        Dispatch(self._loop, listener, sandbox.trapped, sandbox.init.pid, judge, broker)
        return gate

    def open_control(self, entry: Entry, tell: Callable[[Iterable[str]], None]) -> None:
        """Listen now; the server is imported when somebody first calls."""
        self._folder = entry.path
        if (govern := self._site.context.govern) and govern.watching:
            from enforcer.supervisor.policy_watch import PolicyWatch

            PolicyWatch(self._requests)
        try:
            listener = entry.listen()
        except OSError as error:  # some shared folders hold no sockets
            tell([f"this run has no control socket: {entry.path}: {error.strerror}"])
            return

        def serve(events: int) -> None:
            from enforcer.supervisor.control import ControlServer

            ControlServer(self._loop, listener, self._requests.table())

        self._loop.watch(listener.fileno(), serve)

    @cached_property
    def _requests(self) -> "Requests":
        from enforcer.supervisor.requests import Parts, Requests

        run = (self._loop, self._plan, self._site, self._log, self._folder, self._sandbox.init.pid)
        links = (self._gate, self._proxy, self._broker, self._kernel)
        search_path = self._command.environment.get("PATH", "")
        return Requests(Parts(*run, search_path, self._started_ns, self._desk, *links, self._wind_down))

    def every(self, seconds: float, action: Callable[[], None]) -> None:
        action()
        self._loop.after(seconds, lambda: self.every(seconds, action))

    @cached_property
    def _desk(self) -> "Desk":
        from enforcer.supervisor.approvals import Desk

        return Desk(self._loop, self._log, self._notices.say, self._plan.policy, self._site.places.state)

    @cached_property
    def _exec_asker(self) -> "ExecAsker":
        from enforcer.supervisor.exec_asker import ExecAsker

        return ExecAsker(self._desk, self._listener, self._started_ns)

    def run_with(self, companions: "list[Companion]") -> int:
        from enforcer.supervisor.companion import Stage, accompanied

        return accompanied(self.run, companions, Stage(self._loop, self._sandbox.init, self._ledger))

    def run(self) -> int:
        """The command's status. However this ends, nothing of the sandbox is left."""
        init = self._sandbox.init
        with self._notices:
            try:
                process.prctl(process.PR_SET_DUMPABLE, 0)
                process.prctl(process.PR_SET_CHILD_SUBREAPER, 1)
                init.channel.send(GO)
                self._loop.run()
            finally:
                status = self._end()
        while self._hear():
            pass
        if self._failure:
            kind, body = self._failure
            raise self._launch_error(body) if kind == EXEC_FAILED else EnforcerError(f"cannot start: {body}")
        if self._timed_out:
            raise TimeLimitError(f"the run was ended after {self._plan.policy.limits.timeout:g} s, by limits.timeout")
        return status

    def _on_timeout(self) -> None:
        self._timed_out = True
        self._wind_down(_GRACE_SECONDS)

    def _wind_down(self, grace: int) -> None:
        self._terminal.following = False
        self._signal_command(signal.SIGTERM)
        self._signal_command(signal.SIGCONT)
        self._loop.after(min(max(grace, 0), 86400), lambda: os.kill(self._sandbox.init.pid, signal.SIGKILL))

    def _signal_command(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._sandbox.fds(COMMAND)[0], number)

    def _on_report(self, events: int) -> None:
        if not self._hear():
            self._loop.forget(self._sandbox.init.channel.fd)

    def _hear(self) -> bool:
        kind, body, _ = self._sandbox.init.channel.receive()
        if kind == STOPPED:
            if self._loop.running:
                self._terminal.follow_stop(body)
        elif kind:
            self._failure = (kind, body)
        return bool(kind)

    def _end(self) -> int:
        init = self._sandbox.init.pid
        if self._loop.running:
            os.kill(init, signal.SIGKILL)
        self._loop.running = False
        for action in self._loop.at_end:
            action()
        status = os.waitpid(init, 0)[1]
        self._notices.settle()
        if os.WIFSIGNALED(status) and USERNS not in self._plan.layers:  # init had no time to clean up
            reaper.end_descendants(spare=[helper.pid for helper in self._helpers])
            if self._plan.survey.temporary:
                with acting_as(self._account):
                    reaper.remove_tree(self._plan.survey.temporary)
        self._terminal.reclaim()
        for helper in reversed(self._helpers):
            helper.finish()
        if "_desk" in vars(self):
            self._desk.close()
        if self._kernel:
            self._kernel.drain()
        return process.exit_status(status)

    def _on_exit(self, events: int) -> None:
        self._loop.running = False

    def _forward_signal(self, events: int) -> None:
        number, code = process.read_signal(self._signals)
        # The terminal signals the whole job, command included; but a hang-up goes to the session's leader alone.
        if code != process.SI_KERNEL or (number == signal.SIGHUP and os.getsid(0) == os.getpid()):
            self._signal_command(number)

    def _launch_error(self, code: int) -> EnforcerError:
        name = self._command.argv[0]
        verdict = self._gate.launch if self._gate else None
        if verdict is None or verdict.allowed:
            program = os.path.realpath(os.path.join(self._command.cwd, self._command.program))
            verdict = self._plan.rules.judge(EXECUTE, program)
        if not verdict.allowed:
            remedy = f"; to allow it: {verdict.remedy}" * bool(verdict.remedy)
            return RefusedError(f"{name} is refused: {verdict.reason} [{verdict.rule_id}]{remedy}")
        if code == errno.ENOENT:
            return NotFoundError(f"{name}: it or its interpreter does not exist inside the sandbox")
        hint = "; if it needs an interpreter or libraries elsewhere, grant them with --read" * (code == errno.EACCES)
        return RefusedError(f"cannot start {name}: {os.strerror(code)}{hint}")
