"""Keep a policy that demands one-time codes from starting before an authenticator is enrolled."""

from enforcer.core.sandbox.scan.hooks import ScanAdditions, ScanRequest
from enforcer.core.supervisor.hooks import RunHook, RunStart
from enforcer.features.approvals.section import approvals_of


def scan(request: ScanRequest) -> ScanAdditions:
    """Add a refusal for ``check --plan`` and ``why`` if a run would stop for want of an authenticator."""
    if request.launching or not approvals_of(request.policy).totp:
        return ScanAdditions()
    from enforcer.features.approvals import totp

    return ScanAdditions(refusals=() if totp.is_enrolled(request.run_context.dirs.state) else [totp.CANNOT_START])


class EnrolmentCheck(RunHook):
    """A hook that refuses a run, before it is recorded, if it needs codes and no authenticator is enrolled."""

    def __init__(self, start: RunStart) -> None:
        super().__init__(start)
        if approvals_of(start.policy).totp:
            from enforcer.features.approvals import totp

            totp.require(start.run_context.dirs.state)
