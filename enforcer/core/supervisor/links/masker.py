"""Start the masker once a run has lasted long enough to need one, and see that it lives."""

import os

from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import notice
from enforcer.core.linux.child import start_child
from enforcer.core.linux.libc import pidfd_open
from enforcer.core.plan.model import Plan
from enforcer.core.startup.light import signal
from enforcer.core.supervisor.loop import Loop

# Watching a tree costs a second search of it, and closing the watches takes the kernel longer than a short run.
_DELAY_SECONDS = 0.05


class MaskerLink:
    """The supervisor's handle on the masker. If the masker dies, the run stops."""

    def __init__(self, loop: Loop, plan: Plan, uid: int, handles: list[int]) -> None:
        self._loop = loop
        self._arguments = (plan, uid)
        self._handles = handles
        self.pid = 0
        loop.after(_DELAY_SECONDS, self._start)

    def _start(self) -> None:
        from enforcer.core.sandbox.masker import Masker

        supervisor = os.getpid()

        def mask() -> int:
            try:
                os.setsid()
                masker = Masker(*self._arguments, *self._handles)
                if os.getppid() == supervisor:
                    masker.run()
            except (OSError, EnforcerError) as error:
                notice(f"cannot mask what the host has added: {error}")
            return 1

        # The masker ties itself to this process once it has joined the sandbox's namespaces.
        self.pid = start_child(mask, keep=self._handles, dies_with_parent=False)
        self._loop.watch(pidfd_open(self.pid), self._on_death)

    def _on_death(self, events: int) -> None:
        if self._loop.running:
            raise EnforcerError("the process that keeps new files masked has died, so the run stops")

    def finish(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
