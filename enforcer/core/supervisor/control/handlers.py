"""What a run answers on its control socket. Imported when somebody first calls."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base.errors import EnforcerError
from enforcer.core.plan.build import Plan
from enforcer.core.sandbox.run_context import Site
from enforcer.core.supervisor.control.protocol import ControlError, Message
from enforcer.core.supervisor.control.server import Call, Handler
from enforcer.core.supervisor.loop import Loop
from enforcer.features.approvals.queue import Desk

if TYPE_CHECKING:
    from enforcer.core.supervisor.exec.gate import Gate
    from enforcer.core.supervisor.links.broker import BrokerLink
    from enforcer.core.supervisor.links.ebpf import KernelLink
    from enforcer.core.supervisor.links.proxy import ProxyLink
    from enforcer.features.live_policy.supervisor import LivePolicy

_GRACE_SECONDS = 5


class Parts(NamedTuple):
    """Of a run that is going."""

    loop: Loop
    plan: Plan  # as it was launched
    site: Site
    log: AuditLog
    folder: str  # the session's
    init: int
    search_path: str
    started_ns: int  # by the clock of file times: what is newer may be the sandbox's work
    desk: Desk
    gate: "Gate | None"
    proxy: "ProxyLink | None"
    broker: "BrokerLink | None"
    kernel: "KernelLink | None"
    wind_down: Callable[[int], None]


class Requests:
    def __init__(self, parts: Parts) -> None:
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

    def _patch(self, call: Call) -> None:
        try:
            live = self.live
        except (EnforcerError, OSError) as error:
            raise ControlError(f"its policy cannot be read again: {error}") from None
        live.on_patch(call)

    def _status(self, call: Call) -> Message:
        needs_code = self.parts.desk.policy.approval_totp
        return {"init": self.parts.init, "layers": self.parts.plan.layers, "needs_code": needs_code}

    def _stop(self, call: Call) -> Message:
        self.parts.wind_down(call.argument("grace", int, _GRACE_SECONDS))
        return {}

    def _questions(self, call: Call) -> Message:
        return self.parts.desk.listing(call.argument("watching", bool, False))

    def _answer(self, call: Call) -> Message:
        choice = (call.argument("allow", bool), call.argument("always", bool, False))
        return self.parts.desk.answer(call.argument("id", str), *choice, call.argument("code", str, ""))
