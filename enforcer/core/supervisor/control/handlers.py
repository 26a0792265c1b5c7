"""What a run answers on its control socket. Imported when somebody first calls."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base.errors import EnforcerError
from enforcer.core.plan.build import Plan
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.supervisor.control.protocol import ControlError, Message
from enforcer.core.supervisor.control.server import ControlCall, Handler
from enforcer.core.supervisor.loop import Loop
from enforcer.features.approvals.queue import ApprovalQueue

if TYPE_CHECKING:
    from enforcer.core.supervisor.exec.gate import Gate
    from enforcer.core.supervisor.links.broker import BrokerLink
    from enforcer.core.supervisor.links.ebpf import KernelLink
    from enforcer.core.supervisor.links.proxy import ProxyLink
    from enforcer.features.live_policy.supervisor import LivePolicy

_GRACE_SECONDS = 5


class RunState(NamedTuple):
    """Of a run that is going."""

    loop: Loop
    plan: Plan  # as it was launched
    run_context: RunContext
    log: AuditLog
    directory: str  # the session's
    init: int
    search_path: str
    started_ns: int  # by the clock of file times: what is newer may be the sandbox's work
    approval_queue: ApprovalQueue
    gate: "Gate | None"
    proxy: "ProxyLink | None"
    broker: "BrokerLink | None"
    kernel: "KernelLink | None"
    wind_down: Callable[[int], None]


class Requests:
    def __init__(self, parts: RunState) -> None:
        self.parts = parts

    def table(self) -> dict[str, Handler]:
        return {
            "status": self._status,
            "stop": self._stop,
            "questions": self._questions,
            "answer": self._answer,
            "patch": self._patch,
            "pending": lambda call: {"pending": self.live.pending if "live" in vars(self) else {}},
        }

    @cached_property
    def live(self) -> "LivePolicy":
        from enforcer.features.live_policy.supervisor import LivePolicy

        return LivePolicy(self.parts)

    def _patch(self, call: ControlCall) -> None:
        try:
            live = self.live
        except (EnforcerError, OSError) as error:
            raise ControlError(f"its policy cannot be read again: {error}") from None
        live.on_patch(call)

    def _status(self, call: ControlCall) -> Message:
        needs_code = self.parts.approval_queue.policy.approval_totp
        return {"init": self.parts.init, "layers": self.parts.plan.layers, "needs_code": needs_code}

    def _stop(self, call: ControlCall) -> Message:
        self.parts.wind_down(call.argument("grace", int, _GRACE_SECONDS))
        return {}

    def _questions(self, call: ControlCall) -> Message:
        return self.parts.approval_queue.listing(call.argument("watching", bool, False))

    def _answer(self, call: ControlCall) -> Message:
        choice = (call.argument("allow", bool), call.argument("always", bool, False))
        return self.parts.approval_queue.answer(call.argument("id", str), *choice, call.argument("code", str, ""))
