"""Record the serials of a run's signed files, and start ``--watch-policy``."""

import contextlib

from enforcer.core.base.errors import PolicyError
from enforcer.core.supervisor.hooks import RunHook
from enforcer.core.supervisor.state import RunState
from enforcer.features.governance.loader import loader_of
from enforcer.features.governance.signing.modes import OFF, local_lists, read_signed
from enforcer.features.governance.signing.reload import policy_files


class WatchHook(RunHook):
    """A hook that records which signed versions run, and watches for a staged policy under ``--watch-policy``."""

    def during(self, state: RunState) -> None:
        loader, policy = loader_of(state.run_context), state.plan.policy
        watching = state.run_context.flags.get("watch_policy")
        if watching and loader.signing.mode == OFF:  # nothing is verified yet, and a replacement must not be older
            own = policy.governance.own if policy.governance else policy
            for path in (*(source.path for source in policy_files(own.sources)), *local_lists(own)):
                with contextlib.suppress(PolicyError):
                    loader.signing.verify(path, path, read_signed(path), [])
        loader.serials.remember(loader.serials.accepted)
        if watching:
            from enforcer.features.governance.watch import PolicyWatch

            PolicyWatch(state)
