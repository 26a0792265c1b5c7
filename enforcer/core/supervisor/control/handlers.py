"""What a run answers on its control socket. Imported when somebody first calls."""

from collections.abc import Callable

from enforcer.core.base.features import CONTROL
from enforcer.core.supervisor.control.protocol import Message
from enforcer.core.supervisor.control.server import ControlCall, Handler
from enforcer.core.supervisor.state import RunState

_GRACE_SECONDS = 5


class ControlHook:
    """The base class of hooks for the ``control`` role."""

    def __init__(self, state: RunState) -> None:
        self.state = state

    def handlers(self) -> dict[str, Handler]:
        """Return the feature's requests, by name."""
        return {}

    def status(self) -> Message:
        """Return the feature's fields of the ``status`` request."""
        return {}


def request_table(state: RunState, wind_down: Callable[[int], None]) -> dict[str, Handler]:
    """Return every request that the run answers, by name."""
    hooks: list[ControlHook] = [make(state) for make in state.plan.policy.features.providers(CONTROL)]

    def status(call: ControlCall) -> Message:
        added = {key: value for hook in hooks for key, value in hook.status().items()}
        return {"init": state.parent, "layers": state.plan.layers, **added}

    def stop(call: ControlCall) -> Message:
        wind_down(call.argument("grace", int, _GRACE_SECONDS))
        return {}

    return {name: handler for hook in hooks for name, handler in hook.handlers().items()} | {
        "status": status,
        "stop": stop,
    }
