"""Serve the supervisor's requests."""

import contextlib
import errno
import os
from collections.abc import Callable

from enforcer.core.broker import protocol
from enforcer.core.broker.access import AccessChecker
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.files.attributes import AttributeCalls
from enforcer.core.broker.files.dirops import DirectoryCalls
from enforcer.core.broker.files.git_pointers import GitPointers
from enforcer.core.broker.files.open import OpenCalls
from enforcer.core.broker.files.shared_dev import SharedDev
from enforcer.core.broker.resolver import Resolver
from enforcer.core.broker.sockets.sysv_ipc import IpcCalls
from enforcer.core.linux.channel import Channel
from enforcer.core.linux.seccomp import Listener
from enforcer.core.plan.build import Plan
from enforcer.core.startup.light import NamedTuple
from enforcer.features.live_policy import broker as live_policy_broker


class Channels(NamedTuple):
    """The broker's ends of its channels."""

    requests: Channel
    supervisor: Channel
    proxy: Channel


class Broker:
    """Make it inside the finished sandbox, while the standard streams are still open."""

    warrant_type, naming_type, caller_type = AccessChecker, DirectoryCalls, Caller

    def __init__(self, plan: Plan, lines: Channels) -> None:
        self.lines = lines
        self.shared = SharedDev(plan.view.shared)
        resolver, checker = Resolver(), self.warrant_type(plan.rules, self.shared)
        self._checker = checker
        self.pointers = GitPointers(checker)
        self._listener: Listener | None = None
        drafts = None
        if plan.interception.saves:
            from enforcer.core.broker.files.atomic_save import AtomicSaves

            drafts = AtomicSaves(resolver, checker, plan.interception.saves)
        naming = self.naming_type(resolver, checker, drafts)
        if plan.interception.trash:
            from enforcer.features.recovery.trash.broker import TrashHook

            naming.keeping = TrashHook(plan).keeping
        attributes = AttributeCalls(resolver, checker, plan.interception.metadata)
        opening = OpenCalls(resolver, checker, self.pointers, drafts)
        self._handlers: dict[str, Callable[..., None]] = {"open": opening.open}
        self._offer(naming, "mkdir mknod symlink link rename unlink")
        self._offer(attributes, "truncate chmod chown utime setxattr removexattr stat statx access readlink")
        if plan.interception.redirects:
            from enforcer.features.redirects.files.broker import RedirectCalls

            detours = RedirectCalls(resolver, plan.rules, plan.interception.metadata, dict(self._handlers))
            self._handlers = self._handlers | detours.handlers()
        self.ipc = IpcCalls()
        self._offer(self.ipc, "ipc_get ipc_use")
        if plan.interception.sockets:
            from enforcer.core.broker.sockets.calls import SocketCalls
            from enforcer.core.broker.sockets.egress import EgressPinning

            sockets = SocketCalls(resolver, naming, plan.rules, abstract_open=not plan.interception.abstract)
            self._offer(sockets, "connect bind listen")
            if plan.interception.network:
                sockets.network = EgressPinning(lines.proxy, plan.egress.proxy_port)
                self._offer(sockets.network, "socket")

    def _offer(self, provider: object, ops: str) -> None:
        self._handlers.update({op: getattr(provider, op) for op in ops.split()})

    def serve_one(self) -> bool:
        """False once the supervisor has gone."""
        kind, body, fds = self.lines.requests.receive()
        if kind == protocol.LISTENER:
            self._listener = Listener(fds[0])
            self._checker.created_files = fds[1]
        elif kind == live_policy_broker.PATCH:
            live_policy_broker.take_on(self._checker.rules, fds[0])
        elif kind and self._listener:
            self._serve(self.caller_type(protocol.Request(*body), fds, self._listener, self.lines.supervisor))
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
            if self._checker.rules.exemptions:
                self._checker.checkouts.notify(caller)
        except protocol.CallDeniedError as denied:
            caller.leave_to_supervisor(protocol.DENIED, denied.report)
        except (OSError, OverflowError, ValueError) as error:
            with contextlib.suppress(OSError):
                caller.fail(getattr(error, "errno", None) or errno.EINVAL)
        finally:
            caller.release()
