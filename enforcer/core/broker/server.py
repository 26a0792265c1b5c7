"""Serve the supervisor's requests."""

import contextlib
import errno
import os
from collections.abc import Callable

from enforcer.core.broker import protocol as wire
from enforcer.core.broker.access import Warrant
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.files.attributes import Attributes
from enforcer.core.broker.files.dirops import Naming
from enforcer.core.broker.files.git_pointers import GitPointers
from enforcer.core.broker.files.open import Opening
from enforcer.core.broker.files.shared_dev import SharedPlaces
from enforcer.core.broker.resolver import Resolver
from enforcer.core.broker.sockets.sysv_ipc import Ipc
from enforcer.core.linux.channel import Channel
from enforcer.core.linux.seccomp import Listener
from enforcer.core.plan.build import Plan
from enforcer.core.startup.light import NamedTuple
from enforcer.features.live_policy import broker as amendment


class Lines(NamedTuple):
    """The broker's ends of its channels."""

    requests: Channel
    supervisor: Channel
    proxy: Channel


class Broker:
    """Make it inside the finished sandbox, while the standard streams are still open."""

    warrant_type, naming_type, caller_type = Warrant, Naming, Caller

    def __init__(self, plan: Plan, lines: Lines) -> None:
        self.lines = lines
        self.shared = SharedPlaces(plan.view.shared)
        resolver, warrant = Resolver(), self.warrant_type(plan.rules, self.shared)
        self._warrant = warrant
        self.pointers = GitPointers(warrant)
        self._listener: Listener | None = None
        drafts = None
        if plan.brokering.saves:
            from enforcer.core.broker.files.atomic_save import Drafts

            drafts = Drafts(resolver, warrant, plan.brokering.saves)
        naming = self.naming_type(resolver, warrant, drafts)
        if plan.brokering.trash:
            from enforcer.features.recovery.trash.broker import Trashing

            naming.keeping = Trashing(plan).keeping
        attributes = Attributes(resolver, warrant, plan.brokering.metadata)
        opening = Opening(resolver, warrant, self.pointers, drafts)
        self._handlers: dict[str, Callable[..., None]] = {"open": opening.open}
        self._offer(naming, "mkdir mknod symlink link rename unlink")
        self._offer(attributes, "truncate chmod chown utime setxattr removexattr stat statx access readlink")
        if plan.brokering.redirects:
            from enforcer.features.redirects.files.broker import Detours

            detours = Detours(resolver, plan.rules, plan.brokering.metadata, dict(self._handlers))
            self._handlers = self._handlers | detours.handlers()
        self.ipc = Ipc()
        self._offer(self.ipc, "ipc_get ipc_use")
        if plan.brokering.sockets:
            from enforcer.core.broker.sockets.calls import Sockets
            from enforcer.core.broker.sockets.egress import Network

            sockets = Sockets(resolver, naming, plan.rules, abstract_open=not plan.brokering.abstract)
            self._offer(sockets, "connect bind listen")
            if plan.brokering.network:
                sockets.network = Network(lines.proxy, plan.egress.proxy_port)
                self._offer(sockets.network, "socket")

    def _offer(self, provider: object, ops: str) -> None:
        self._handlers.update({op: getattr(provider, op) for op in ops.split()})

    def serve_one(self) -> bool:
        """False once the supervisor has gone."""
        kind, body, fds = self.lines.requests.receive()
        if kind == wire.LISTENER:
            self._listener = Listener(fds[0])
            self._warrant.ledger = fds[1]
        elif kind == amendment.AMEND:
            amendment.take_on(self._warrant.rules, fds[0])
        elif kind and self._listener:
            self._serve(self.caller_type(wire.Request(*body), fds, self._listener, self.lines.supervisor))
        return bool(kind)

    def _perform(self, caller: Caller) -> None:
        request = caller.request
        self._handlers[request.op](caller, *request.names, *request.arguments)

    def _serve(self, caller: Caller) -> None:
        request = caller.request
        try:
            if request.umask >= 0:
                os.umask(request.umask)
            self._perform(caller)
            if self._warrant.rules.leeway:
                self._warrant.checkouts.tell(caller)
        except wire.DeniedError as denied:
            caller.leave_to_supervisor(wire.DENIED, denied.report)
        except (OSError, OverflowError, ValueError) as error:
            with contextlib.suppress(OSError):
                caller.fail(getattr(error, "errno", None) or errno.EINVAL)
        finally:
            caller.release()
