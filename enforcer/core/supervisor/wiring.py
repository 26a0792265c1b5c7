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
from enforcer.core.sandbox.run_context import Site
from enforcer.core.startup.light import TYPE_CHECKING
from enforcer.core.supervisor.control.run_record import Entry
from enforcer.core.supervisor.exec.gate import Gate
from enforcer.core.supervisor.intercept.dispatch import Dispatch, Handler
from enforcer.core.supervisor.links.broker import BrokerLink
from enforcer.core.supervisor.links.masker import MaskerLink
from enforcer.core.supervisor.links.proxy import ProxyLink
from enforcer.core.supervisor.loop import Loop
from enforcer.core.supervisor.notices import Notices

if TYPE_CHECKING:
    from enforcer.core.ebpf.cgroup_rules import Run
    from enforcer.core.supervisor.control.handlers import Requests
    from enforcer.core.supervisor.exec.decider import ExecDecider
    from enforcer.features.approvals.exec import ExecAsker
    from enforcer.features.approvals.queue import Desk
    from enforcer.features.secrets.delivery.access import Offers


class Links:
    def __init__(
        self,
        plan: Plan,
        command: Command,
        sandbox: Sandbox,
        site: Site,
        log: AuditLog,
        run: "Run | None" = None,
        offers: "Offers | None" = None,
    ) -> None:
        self.plan, self.command, self.sandbox, self.site = plan, command, sandbox, site
        self.loop = loop = Loop()
        self.notices = Notices(loop, log.tell, site.account, sandbox.init.pid)
        self.ledger = os.memfd_create("ledger") if plan.brokering.runs else -1  # from the broker to the masker
        self.helpers: list[ProxyLink | MaskerLink] = []
        self._log = log
        self._root = sandbox.fds(ROOT)[0]
        self._search_path = command.environment.get("PATH", "")
        self._started_ns = process.file_clock_ns()
        self._desk: Desk | None = None
        self.witness = self.gate = self._kernel = self._broker = self._proxy = None
        if run:
            from enforcer.core.supervisor.links.ebpf import KernelLink

            self._kernel = KernelLink(loop, plan, run, self._root, site.cache, log, self.notices)
        if plan.policy.trial:
            from enforcer.features.learning.record.recorder import Witness

            self.witness = Witness(plan.policy.trial, plan, site, command, sandbox.init.pid, log)
        if sandbox.fds(GATE):
            listener = Listener(sandbox.fds(GATE)[0])
            self._broker = self._link_broker(listener) if plan.brokering.runs else None
            self.gate = self._open_gate(listener)
            self._dispatch(listener, self.gate.judge, offers)
        if plan.policy.network is not None:
            self._proxy = ProxyLink(loop, plan, site, sandbox, log, run if BPF_CGROUP in plan.layers else None)
            self._proxy.notices, self._proxy.desk = self.notices, self._open_desk
            self.helpers.append(self._proxy)
        if plan.brokering.masks_again:
            self.helpers.append(MaskerLink(loop, plan, site.account.uid, [*sandbox.fds(MASKING), self.ledger]))

    def _link_broker(self, listener: Listener) -> BrokerLink:
        requests, questions = (Channel.of(self.sandbox.fds(role)[0]) for role in (REQUESTS, QUESTIONS))
        account = self.site.account
        link = BrokerLink(self.loop, listener, requests, questions, self.ledger, account, self._log, self.notices)
        link.witness = self.witness
        if self.plan.brokering.trash:
            from enforcer.features.recovery.trash.supervisor import TrashLink

            link.trash = TrashLink(self.loop, self.site, self.plan.policy.files.trash_quota, self._log)
        return link

    def _open_gate(self, listener: Listener) -> Gate:
        @cache
        def asker() -> "ExecAsker":
            from enforcer.features.approvals.exec import ExecAsker

            return ExecAsker(self._open_desk(), listener, self._started_ns)

        files = self.plan.rules if self.plan.brokering.everything else None
        kernel = self._kernel if self.plan.brokering.in_kernel else None
        gate = Gate(self.loop, listener, self._root, self._log, self._decider(), files, kernel, self.notices, asker)
        gate.witness = self.witness
        if self.plan.policy.auto_checkpoints:
            from enforcer.features.recovery.checkpoints.exec_hook import Checkpointer

            gate.checkpointer = Checkpointer(self.loop, self.site, self._root, self._log)
        return gate

    def _decider(self) -> "ExecDecider | None":
        """Beside the LSM every exec that the gate sees must be announced to the kernel, which the decider does."""
        policy, brokering = self.plan.policy, self.plan.brokering
        if not (policy.rules or policy.restricts_exec or (brokering.execs and brokering.in_kernel)):
            return None
        from enforcer.core.supervisor.exec.decider import ExecDecider

        return ExecDecider(policy, self._search_path, self.site.account.uid, self.sandbox.init.pid)

    def _dispatch(self, listener: Listener, judge: Handler, offers: "Offers | None") -> None:
        if offers:
            from enforcer.features.secrets.delivery.server import SecretBroker

            judge = SecretBroker(self.loop, self.plan, self.sandbox, offers, self._log).watching(judge)
        broker = self._broker.pass_on if self._broker else None
        Dispatch(self.loop, listener, self.sandbox.trapped, self.sandbox.init.pid, judge, broker)

    def _open_desk(self) -> "Desk":
        from enforcer.features.approvals.queue import Desk

        if self._desk is None:
            self._desk = Desk(self.loop, self._log, self.notices.say, self.plan.policy, self.site.places.state)
        return self._desk

    def open_control(
        self, entry: Entry, wind_down: Callable[[int], None], tell: Callable[[Iterable[str]], None]
    ) -> None:
        """Listen now; the server is imported when somebody first calls."""

        @cache
        def requests() -> "Requests":
            from enforcer.core.supervisor.control.handlers import Parts, Requests

            run = (self.loop, self.plan, self.site, self._log, entry.path, self.sandbox.init.pid, self._search_path)
            links = (self._open_desk(), self.gate, self._proxy, self._broker, self._kernel)
            return Requests(Parts(*run, self._started_ns, *links, wind_down))

        def serve(events: int) -> None:
            from enforcer.core.supervisor.control.server import ControlServer

            ControlServer(self.loop, listener, requests().table())

        if self.site.governor and self.site.governor.watching:
            from enforcer.features.governance.signing.watch import PolicyWatch

            PolicyWatch(requests())
        try:
            listener = entry.listen()
        except OSError as error:  # some shared folders hold no sockets
            tell([f"this run has no control socket: {entry.path}: {error.strerror}"])
        else:
            self.loop.watch(listener.fileno(), serve)

    def finish(self) -> None:
        """Once the sandbox has gone."""
        for helper in reversed(self.helpers):
            helper.finish()
        if self._desk:
            self._desk.close()
        if self._kernel:
            self._kernel.drain()
