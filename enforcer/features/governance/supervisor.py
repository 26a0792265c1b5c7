"""``run --watch-policy``."""

from enforcer.core.supervisor.hooks import RunHook
from enforcer.core.supervisor.state import RunState


class WatchHook(RunHook):
    """A hook that starts watching for a staged policy, under ``--watch-policy``."""

    def during(self, state: RunState) -> None:
        if state.run_context.flags.get("watch_policy"):
            from enforcer.features.governance.watch import PolicyWatch

            PolicyWatch(state)
