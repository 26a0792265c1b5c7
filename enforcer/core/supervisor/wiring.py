"""The supervisor's links to a sandbox: the gate, the broker, the proxy, the masker, the kernel and the owner.

Each is imported only if the plan needs it.
"""

import os
from collections.abc import Callable, Iterable
from functools import cache

from enforcer.core.audit.writer import AuditLog
from enforcer.core.linux import process
from enforcer.core.linux.channel import Channel
from enforcer.core.linux.seccomp import Listener
from enforcer.core.plan.build import Plan
from enforcer.core.plan.host import BPF_CGROUP
from enforcer.core.sandbox.command import GATE, Command
from enforcer.core.sandbox.init import MASKING, QUESTIONS, REQUESTS, ROOT
from enforcer.core.sandbox.launch import Sandbox
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.startup.light import TYPE_CHECKING
from enforcer.core.supervisor.control.run_record import RunRecord
from enforcer.core.supervisor.exec.gate import Gate
from enforcer.core.supervisor.intercept.dispatch import Dispatch, Handler
from enforcer.core.supervisor.links.broker import BrokerLink
from enforcer.core.supervisor.links.masker import MaskerLink
from enforcer.core.supervisor.links.proxy import ProxyLink
from enforcer.core.supervisor.loop import Loop
from enforcer.core.supervisor.notices import Notices

if TYPE_CHECKING:
    from enforcer.core.ebpf.cgroup_rules import CgroupRules
    from enforcer.core.supervisor.control.handlers import Requests
    from enforcer.core.supervisor.exec.decider import ExecDecider
    from enforcer.features.approvals.exec import ExecApprovals
    from enforcer.features.approvals.queue import ApprovalQueue
    from enforcer.features.secrets.delivery.access import SecretAccess


class Wiring:
    def __init__(
        self,
        plan: Plan,
        command: Command,
        sandbox: Sandbox,
        run_context: RunContext,
        log: AuditLog,
        run: "CgroupRules | None" = None,
        offers: "SecretAccess | None" = None,
    ) -> None:
        self.plan, self.command, self.sandbox, self.run_context = plan, command, sandbox, run_context
        self.loop = loop = Loop()
        self.notices = Notices(loop, log.notify, run_context.account, sandbox.init.pid)
        self.created_files = (
            os.memfd_create("ledger") if plan.interception.runs else -1
        )  # from the broker to the masker
        self.helpers: list[ProxyLink | MaskerLink] = []
        self._log = log
        self._root = sandbox.fds(ROOT)[0]
        self._search_path = command.environment.get("PATH", "")
        self._started_ns = process.file_clock_ns()
        self._approval_queue: ApprovalQueue | None = None
        self.recorder = self.gate = self._kernel = self._broker = self._proxy = None
        if run:
            from enforcer.core.supervisor.links.ebpf import KernelLink

            self._kernel = KernelLink(loop, plan, run, self._root, run_context.cache, log, self.notices)
        if plan.policy.permissive:
            from enforcer.features.learning.record.recorder import Recorder

            self.recorder = Recorder(plan.policy.permissive, plan, run_context, command, sandbox.init.pid, log)
        if sandbox.fds(GATE):
            listener = Listener(sandbox.fds(GATE)[0])
            self._broker = self._link_broker(listener) if plan.interception.runs else None
            self.gate = self._open_gate(listener)
            self._dispatch(listener, self.gate.evaluate, offers)
        if plan.policy.network is not None:
            self._proxy = ProxyLink(loop, plan, run_context, sandbox, log, run if BPF_CGROUP in plan.layers else None)
            self._proxy.notices, self._proxy.approval_queue = self.notices, self._open_desk
            self.helpers.append(self._proxy)
        if plan.interception.masks_again:
            self.helpers.append(
                MaskerLink(loop, plan, run_context.account.uid, [*sandbox.fds(MASKING), self.created_files])
            )

    def _link_broker(self, listener: Listener) -> BrokerLink:
        requests, questions = (Channel.of(self.sandbox.fds(role)[0]) for role in (REQUESTS, QUESTIONS))
        account = self.run_context.account
        link = BrokerLink(
            self.loop, listener, requests, questions, self.created_files, account, self._log, self.notices
        )
        link.recorder = self.recorder
        if self.plan.interception.trash:
            from enforcer.features.recovery.trash.supervisor import TrashLink

            link.trash = TrashLink(self.loop, self.run_context, self.plan.policy.files.trash_quota, self._log)
        return link

    def _open_gate(self, listener: Listener) -> Gate:
        @cache
        def asker() -> "ExecApprovals":
            from enforcer.features.approvals.exec import ExecApprovals

            return ExecApprovals(self._open_desk(), listener, self._started_ns)

        files = self.plan.rules if self.plan.interception.everything else None
        kernel = self._kernel if self.plan.interception.in_kernel else None
        gate = Gate(self.loop, listener, self._root, self._log, self._decider(), files, kernel, self.notices, asker)
        gate.recorder = self.recorder
        if self.plan.policy.auto_checkpoints:
            from enforcer.features.recovery.checkpoints.exec_hook import Checkpointer

            gate.checkpointer = Checkpointer(self.loop, self.run_context, self._root, self._log)
        return gate

    def _decider(self) -> "ExecDecider | None":
        """Beside the LSM every exec that the gate sees must be announced to the kernel, which the decider does."""
        policy, interception = self.plan.policy, self.plan.interception
        if not (policy.rules or policy.restricts_exec or (interception.execs and interception.in_kernel)):
            return None
        from enforcer.core.supervisor.exec.decider import ExecDecider

        return ExecDecider(policy, self._search_path, self.run_context.account.uid, self.sandbox.init.pid)

    def _dispatch(self, listener: Listener, evaluate: Handler, offers: "SecretAccess | None") -> None:
        if offers:
            from enforcer.features.secrets.delivery.server import SecretServer

            evaluate = SecretServer(self.loop, self.plan, self.sandbox, offers, self._log).watching(evaluate)
        broker = self._broker.pass_on if self._broker else None
        Dispatch(self.loop, listener, self.sandbox.trapped, self.sandbox.init.pid, evaluate, broker)

    def _open_desk(self) -> "ApprovalQueue":
        from enforcer.features.approvals.queue import ApprovalQueue

        if self._approval_queue is None:
            self._approval_queue = ApprovalQueue(
                self.loop, self._log, self.notices.say, self.plan.policy, self.run_context.places.state
            )
        return self._approval_queue

    def open_control(
        self, entry: RunRecord, wind_down: Callable[[int], None], notify: Callable[[Iterable[str]], None]
    ) -> None:
        """Listen now; the server is imported when somebody first calls."""

        @cache
        def requests() -> "Requests":
            from enforcer.core.supervisor.control.handlers import Requests, RunState

            run = (
                self.loop,
                self.plan,
                self.run_context,
                self._log,
                entry.path,
                self.sandbox.init.pid,
                self._search_path,
            )
            links = (self._open_desk(), self.gate, self._proxy, self._broker, self._kernel)
            return Requests(RunState(*run, self._started_ns, *links, wind_down))

        def serve(events: int) -> None:
            from enforcer.core.supervisor.control.server import ControlServer

            ControlServer(self.loop, listener, requests().table())

        if self.run_context.loader and self.run_context.loader.watching:
            from enforcer.features.governance.signing.watch import PolicyWatch

            PolicyWatch(requests())
        try:
            listener = entry.listen()
        except OSError as error:  # some shared directories hold no sockets
            notify([f"this run has no control socket: {entry.path}: {error.strerror}"])
        else:
            self.loop.watch(listener.fileno(), serve)

    def finish(self) -> None:
        """Once the sandbox has gone."""
        for helper in reversed(self.helpers):
            helper.finish()
        if self._approval_queue:
            self._approval_queue.close()
        if self._kernel:
            self._kernel.drain()
