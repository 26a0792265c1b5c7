"""What a scan adds for secrets: their sources are hidden, and their receivers cannot be changed."""

import os
from typing import NamedTuple

from enforcer.core.base import paths
from enforcer.core.plan.scan import Grant
from enforcer.core.policy.files.rules import CONNECT
from enforcer.core.policy.model import Policy
from enforcer.core.sandbox.run_context import RunContext
from enforcer.features.secrets.references import KEYRING, SecretRef
from enforcer.features.secrets.sources import keyring
from enforcer.features.secrets.sources.exposure import source_files
from enforcer.features.secrets.sources.provenance import origin_of


class SecretPaths(NamedTuple):
    hidden: list[str]
    protected: list[str]
    readable: list[str]
    notices: list[str]
    socket: str  # the abstract name at which receivers fetch, if any do

    def opened_by(self, grant: Grant) -> bool:
        """Whether it allows a hidden socket. Landlock cannot take one back out of a grant."""
        return CONNECT in grant.access and any(
            paths.within(path, grant.path) or paths.within(grant.path, path) for path in map(paths.resolve, self.hidden)
        )


def secret_places(policy: Policy, run_context: RunContext, launching: bool) -> SecretPaths:
    """What the user has stored in the keyring is hidden from every run."""
    origin = origin_of(policy, run_context.context, run_context.account.uid)
    stored = [SecretRef(KEYRING, "")] * bool(keyring.names())
    hidden, protected = source_files([*policy.secrets, *stored], origin, run_context.account.home)
    found = SecretPaths(list(filter(os.path.exists, hidden)), list(filter(os.path.exists, protected)), [], [], "")
    if not launching:
        from enforcer.features.secrets.sources.read import denial_reason

        problems = ((secret, denial_reason(secret, origin)) for secret in policy.secrets)
        found.notices.extend(f"a run would stop at secret {secret}: {why}" for secret, why in problems if why)
    if not policy.serves_secrets:
        return found
    from enforcer.features.secrets.delivery import receivers

    search_path = policy.environment.apply(run_context.environment)[0].get("PATH", os.defpath)
    for delivery in policy.deliveries:
        for receiver in (receiver for receiver in delivery.receivers if receiver.program):
            if path := receivers.locate(receiver.program, search_path):
                found.protected.append(path)
            elif not launching:
                found.notices.append(f"a run would stop at secret {delivery.name}: there is no {receiver.program}")
            if path and not receiver.sha256 and origin.planted(path):
                found.notices.append(f"an earlier run could have written {path}; pin it for {delivery.name} by sha256")
    return found._replace(readable=receivers.client_files(), socket=f"enforcer-secrets-{os.urandom(12).hex()}")
