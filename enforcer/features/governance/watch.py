"""``--watch-policy``: put a signed replacement in force once it has lain still, and promote it.

- A candidate that fails to verify or to load is logged, and changes nothing.
- Staged files are promoted only after the run has taken the new policy.
"""

import contextlib
import os
import time
from functools import partial

from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError, RefusedError
from enforcer.core.sandbox.account import acting_as
from enforcer.core.supervisor.loop import Task
from enforcer.core.supervisor.state import RunState
from enforcer.core.supervisor.workers.fork_call import call_in_child
from enforcer.features.governance.loader import loader_of
from enforcer.features.governance.signing import staging
from enforcer.features.governance.signing.reload import policy_files
from enforcer.features.live_policy.control import LIVE_POLICY
from enforcer.features.live_policy.supervisor import APPLIED, PENDING, LivePolicy

DEBOUNCE_SECONDS = 2
_POLL_SECONDS = 0.25
_SOURCE = "--watch-policy"


class PolicyWatch:
    """A poller of the policy's files and their staged replacements.

    It uses stat, which also works on shared file systems and for a directory that does not exist yet.
    """

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._files = [source.path for source in policy_files(state.plan.policy.sources)]
        self._seen = staging.stamps(self._files)
        # What was staged before the run counts as new.
        self._evaluated = {path: stamp for path, stamp in self._seen.items() if "/.staging/" not in path}
        self._since = time.monotonic()
        self._busy = False
        self._poll()

    def _poll(self) -> None:
        self._state.loop.after(_POLL_SECONDS, self._poll)
        if (now := staging.stamps(self._files)) != self._seen:
            self._seen, self._since = now, time.monotonic()
        elif now != self._evaluated and not self._busy and time.monotonic() - self._since >= DEBOUNCE_SECONDS:
            self._evaluated, self._busy = now, True
            self._state.loop.advance(self._reload())

    def _reload(self) -> Task[None]:
        log = self._state.log
        try:
            yield from self._replace()
        except (PolicyError, RefusedError, OSError) as error:
            problem = log.redactor.text(str(error))
            log.event("policy_rejected", {"source": _SOURCE, "error": problem})
            log.notify([f"the new policy is rejected, and nothing has changed: {problem}"])
        finally:
            self._busy = False

    def _replace(self) -> Task[None]:
        live: LivePolicy = self._state.service(LIVE_POLICY)
        before = live.policy
        loader = loader_of(self._state.run_context)
        found = yield from call_in_child(partial(loader.candidate, before.sources, live.context))
        if live.policy is not before or live.busy:  # a patch has come between, so look again
            self._evaluated = {}
            return
        if not found.staged and [source.data for source in found.policy.sources] == [
            source.data for source in before.sources
        ]:
            loader.serials.remember(found.versions)
            return
        files = policy_files(found.policy.sources)
        results = yield from live.replace(
            found.policy, {"source": _SOURCE, "signers": {f.path: f.signer for f in files}}
        )
        self._files = [source.path for source in files]
        try:
            loader.serials.remember(found.versions)
        except PolicyError as error:  # the policy is in force, so this is no rejection
            self._state.log.notify([str(error)])
        applied = [axis for axis, result in results.items() if result.status == APPLIED]
        waiting = [
            f"{axis} needs a restart: {result.detail}" for axis, result in results.items() if result.status == PENDING
        ]
        self._state.log.notify([f"a new policy is taken; in force now: {', '.join(applied) or 'no change'}", *waiting])
        for staged in found.staged:
            self._promote(staged)

    def _promote(self, staged: staging.Staged) -> None:
        """Move a staged file into place, and log that. In a user's directory root acts as the run's user."""
        error = ""
        try:
            is_roots = os.stat(paths.parent(staged.path)).st_uid == 0
            with contextlib.nullcontext() if is_roots else acting_as(self._state.run_context.account):
                staging.promote(staged)
        except OSError as failure:
            error = str(failure.strerror)
            self._state.log.notify([f"{staged.path} cannot be replaced, so the new one stays staged: {error}"])
        self._state.log.event("policy_promoted", {"path": staged.path, "error": error})
