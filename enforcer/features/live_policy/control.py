"""The control socket's requests for patches. The rest of the feature is imported when the first patch comes."""

from enforcer.core.base.errors import EnforcerError
from enforcer.core.supervisor.control.handlers import ControlHook
from enforcer.core.supervisor.control.protocol import ControlError, Message
from enforcer.core.supervisor.control.server import ControlCall, Handler

LIVE_POLICY = "live policy"  # the role of the run's LivePolicy


class PatchRequests(ControlHook):
    """The requests that patch the policy, and ask what waits for a restart."""

    def handlers(self) -> dict[str, Handler]:
        return {"patch": self._patch, "pending": self._pending}

    def _patch(self, call: ControlCall) -> None:
        try:
            live = self.state.service(LIVE_POLICY)
        except (EnforcerError, OSError) as error:
            raise ControlError(f"its policy cannot be read again: {error}") from None
        live.on_patch(call)

    def _pending(self, call: ControlCall) -> Message:
        live = self.state.services.get(LIVE_POLICY)
        return {"pending": live.pending if live else {}}
