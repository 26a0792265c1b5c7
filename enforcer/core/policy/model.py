"""A whole policy, as plain data. ``sections.merge`` makes one from its sources."""

from collections.abc import Mapping

from enforcer.core.base.features import Features
from enforcer.core.policy.environment import Environment
from enforcer.core.policy.exec.rules import Rule
from enforcer.core.policy.files.rules import Files
from enforcer.core.policy.limits import Limits
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.syscalls import BUILT_IN_DENIALS
from enforcer.core.policy.table import Source
from enforcer.core.policy.verdict import ALLOW, DENY
from enforcer.core.startup.light import Any, NamedTuple

FORMAT_VERSION = 1
LOG_BYTES = 512 << 20


class Policy(NamedTuple):
    """What a run may do. Each section fills its own fields, and a feature's section its entry in ``extensions``."""

    sources: tuple[Source, ...]
    features: Features = Features()
    rules: tuple[Rule, ...] = ()
    default_action: str = DENY
    on_error: str = DENY
    timeout_ms: int = 0
    require_race_free: bool = False
    only_existing_programs: bool = False
    files: Files = Files()
    network: Network | None = None  # None: the host's network
    denied_syscalls: frozenset[str] = BUILT_IN_DENIALS
    environment: Environment = Environment((), (), {})
    limits: Limits = Limits()
    log_cap: int = LOG_BYTES
    extensions: Mapping[str, Any] = {}  # by the name under which a live patch reports it
    permissive: "PermissiveMode | None" = None  # set when this is the permissive stand-in for the user's policy
    governance: "GovernanceStatus | None" = None

    @property
    def restricts_exec(self) -> bool:
        ruled = self.default_action != ALLOW or any(rule.action != ALLOW for rule in self.rules)
        return ruled or self.only_existing_programs

    def extended(self, name: str, value: object) -> "Policy":
        """Return the policy with a feature's settings."""
        return self._replace(extensions={**self.extensions, name: value})


LEARN, AUDIT_ONLY = "learn", "audit-only"


class PermissiveMode(NamedTuple):
    """The mode of a ``--learn`` or ``--audit-only`` run, and the user's own policy, which is evaluated only."""

    mode: str
    draft: Policy


class GovernanceStatus(NamedTuple):
    """What a mandate and signatures add to a policy, as the plan, the log and the commands show it."""

    own: Policy  # before it was intersected with the mandate
    mandate: str = ""  # the file
    digest: str = ""  # of that file and of those it extends
    mandate_policy: Policy | None = None  # None too if the mandate only sets signing or sinks
    signing: str = "off"
    notices: tuple[str, ...] = ()

    @property
    def fields(self) -> dict[str, object]:
        """The fields for ``sandbox_config`` and ``check --json``."""
        signers = {source.path: source.signer for source in self.own.sources if source.signer}
        return {"mandate": self.mandate, "mandate_hash": self.digest, "signing": self.signing, "signers": signers}

    @property
    def lines(self) -> list[str]:
        signed = [f"signed: {source.name}, by {source.signer}" for source in self.own.sources if source.signer]
        return [f"under the mandate {self.mandate}", *signed] if self.mandate else signed
