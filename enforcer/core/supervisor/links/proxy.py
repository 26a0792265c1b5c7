"""Start the proxy when the sandbox first uses the network, and stay in touch with it."""

import _socket
import contextlib
import os
import select
from collections.abc import Callable

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base.errors import EnforcerError
from enforcer.core.linux.channel import Channel
from enforcer.core.plan.build import Plan
from enforcer.core.plan.network import ANSWER, FEED, PATCH, PROXY_ROLES, PUBLISHED
from enforcer.core.policy.network.section import Network
from enforcer.core.sandbox.init import ROOT
from enforcer.core.sandbox.launch import Sandbox
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.sandbox.setup import netns
from enforcer.core.startup.light import TYPE_CHECKING, Any
from enforcer.core.supervisor.loop import Loop, Task

if TYPE_CHECKING:
    from enforcer.core.policy.verdict import Verdict
    from enforcer.core.supervisor.links.socket_owner import Clients
    from enforcer.core.supervisor.notices import Notices
    from enforcer.features.approvals.connections import ConnectionApprovals
    from enforcer.features.approvals.queue import ApprovalQueue
    from enforcer.features.packages.supervisor import PackageLink
    from enforcer.features.threat_feeds.supervisor import FeedLink

_SHUTDOWN_SECONDS = 20  # of silence; a proxy that has only just been started may still be importing


class ProxyLink:
    def __init__(
        self, loop: Loop, plan: Plan, run_context: RunContext, sandbox: Sandbox, log: AuditLog, kernel: Any = None
    ) -> None:
        """``kernel`` is the run's ``ebpf.run.Run`` where the cgroup programs are in use."""
        assert plan.policy.network
        self._network = plan.policy.network
        self._loop = loop
        self._run_context = run_context
        self._log = log
        self._trust = plan.scan.trust
        self._kernel = kernel if plan.egress.isolated else None  # otherwise the broker makes every connection
        self._listeners = [(role, fd) for role, fd in sandbox.handed if role in PROXY_ROLES]
        self._listeners += [(PUBLISHED, fd) for port in plan.egress.published for fd in netns.publish(port)]
        self._plan, self._sandbox = plan, sandbox
        self._routes = kernel  # which the cgroup programs hold
        self._clients = self._find_clients() if self._network.names_programs else None
        self.approval_queue: Callable[[], ApprovalQueue]  # for a connection that needs approval
        self.notices: Notices | None = None  # through which a denied client is told why
        self.pid = 0
        self._serving = False
        self._feeds: FeedLink | None = None
        self._packages: PackageLink | None = None
        try:
            self._gateway = (self._route_keys(plan), dict(plan.scan.fakes), plan.policy.dlp)
            if self._network.packages:
                from enforcer.features.packages import supervisor as packages_supervisor

                self._packages = packages_supervisor.PackageLink(plan.policy, run_context)
                log.notify(self._packages.notices)
            if self._network.feeds:
                from enforcer.features.threat_feeds import supervisor as threat_feeds_supervisor

                self._feeds = threat_feeds_supervisor.FeedLink(loop, self._network, run_context, log, self._send_feeds)
                self._feeds.await_required()
        except EnforcerError:
            self._remove_trust()
            raise
        for _, fd in self._listeners:
            loop.watch(fd, self._start)

    def _route_keys(self, plan: Plan) -> dict[str, str]:
        if not self._network.routes:
            return {}
        from enforcer.features.gateway.supervisor import route_keys

        return route_keys(plan.policy, self._run_context, self._log.notify)

    def _find_clients(self, since_ns: int = 0) -> "Clients":
        from enforcer.core.supervisor.links.socket_owner import Clients, ProgramNames

        plan, sandbox = self._plan, self._sandbox
        search_path = plan.policy.environment.apply(self._run_context.environment)[0].get("PATH", os.defpath)
        return Clients(
            ProgramNames(self._network.rules, search_path, since_ns),
            sandbox.init.pid,
            sandbox.fds(ROOT)[0],
            self._kernel,
            since_ns,
        )

    def _start(self, events: int) -> None:
        from enforcer.core.supervisor.links.proxy_events import ProxyReports
        from enforcer.core.supervisor.workers.subprocess import HelperProcess

        self._answers, theirs = Channel.pair()
        key = self._trust.key if self._trust else -1
        for _, fd in self._listeners:
            self._loop.forget(fd)
        checker = self._packages.start() if self._packages else -1
        receipts = os.eventfd(0)
        passed = [
            fd
            for fd in (theirs.detach(), os.dup(receipts), key, checker, *(fd for _, fd in self._listeners))
            if fd >= 0
        ]
        for fd in passed:
            os.set_inheritable(fd, True)
        account, roots = self._run_context.account, self._run_context.environment.get("SSL_CERT_FILE", "")
        identity = (account.uid, account.gid, account.groups)
        settings = (self._network, self._listeners, identity, passed[0], bool(self._kernel), key, roots, *self._gateway)
        self._proxy = HelperProcess("enforcer.core.proxy.main", (*settings, passed[1], checker))
        self.pid = self._proxy.pid
        for fd in passed:
            os.close(fd)
        self._reports = ProxyReports(
            self._network, self._log, self._answers, receipts, self._clients, self._kernel, self.notices, self._asker
        )
        self._loop.watch(self._proxy.link.fileno(), self._on_report)
        self._send_feeds()

    def _asker(self, reply: "Callable[[int, Verdict], None]") -> "ConnectionApprovals":
        from enforcer.features.approvals.connections import ConnectionApprovals

        return ConnectionApprovals(self.approval_queue(), self._sandbox.init.pid, reply)

    def apply_patch(self, network: Network, since_ns: int) -> Task[int]:
        """Once it is in force everywhere: how many connections that has closed."""
        import pickle

        if self._routes:
            self._replace_routes(network)
        self._network = network
        self._clients = self._find_clients(since_ns) if network.names_programs else self._clients
        if not self.pid:
            return 0
        yield from self._reports.apply_patch(network, self._clients)
        with open(os.memfd_create("network"), "w+b") as file:
            pickle.dump(network, file)
            file.seek(0)
            self._answers.send(PATCH, None, [file.fileno()])
        return (yield from self._reports.patched())

    def _replace_routes(self, network: Network) -> None:
        from enforcer.core.ebpf.net_rules import policy_routes

        try:
            self._routes.set_routes(policy_routes(network))
        except (OSError, EnforcerError):
            self._routes.set_routes(policy_routes(self._network))
            raise

    def _send_feeds(self) -> None:
        """The proxy serves nothing until each feed has a copy, or is known to have none."""
        if not self.pid or (self._feeds and self._feeds.awaited):
            return
        for name, fd in (self._feeds.opened() if self._feeds else {}).items():
            with contextlib.suppress(ConnectionError):  # its death shows on the link
                self._answers.send(FEED, name, [fd])
            os.close(fd)
        if not self._serving:
            self._serving = True
            with contextlib.suppress(ConnectionError):
                self._answers.send(ANSWER)

    def _on_report(self, events: int) -> None:
        if not self._read():
            raise EnforcerError("the proxy has died, so the run stops")

    def _read(self) -> bool:
        messages = self._proxy.read()
        for message in messages or ():
            self._reports.take(*message)
        return messages is not None

    def finish(self) -> None:
        """Hear the proxy out, then make sure that it has gone."""
        try:
            if self._feeds:
                self._feeds.finish()
            if not self.pid and self._has_callers():
                self._start(select.POLLIN)  # the sandbox's first use of the network was also its last act
            if self.pid:
                self._send_feeds()
                self._proxy.link.settimeout(_SHUTDOWN_SECONDS)
                self._proxy.link.shutdown(_socket.SHUT_WR)
                while self._read():
                    pass
        finally:
            if self.pid:
                self._proxy.end()
            if self._packages:
                self._packages.end()
            self._remove_trust()

    def _remove_trust(self) -> None:
        if self._trust:
            import shutil

            shutil.rmtree(self._trust.directory, ignore_errors=True)

    def _has_callers(self) -> bool:
        queues = select.poll()
        for _, fd in self._listeners:
            queues.register(fd, select.POLLIN)
        return bool(queues.poll(0))
