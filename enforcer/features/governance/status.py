"""What a mandate and signatures add to a policy, as the plan, the log and the commands show it."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from enforcer.core.policy.model import Policy


class GovernanceStatus(NamedTuple):
    own: "Policy"  # before the mandate narrowed it
    mandate: str = ""  # the file
    digest: str = ""  # of that file and of those it extends
    mandate_policy: "Policy | None" = None  # None too if the mandate only sets signing or sinks
    signing: str = "off"
    notices: tuple[str, ...] = ()

    @property
    def fields(self) -> dict[str, object]:
        """For ``sandbox_config`` and ``check --json``."""
        signers = {source.path: source.signer for source in self.own.sources if source.signer}
        return {"mandate": self.mandate, "mandate_hash": self.digest, "signing": self.signing, "signers": signers}

    @property
    def lines(self) -> list[str]:
        signed = [f"signed: {source.name}, by {source.signer}" for source in self.own.sources if source.signer]
        return [f"under the mandate {self.mandate}"] * bool(self.mandate) + signed
