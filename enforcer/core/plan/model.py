"""A plan: what will be enforced on this host, by which layer, and how strongly. ``sections.plan`` makes one."""

from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.plan.files.view import View
from enforcer.core.plan.host import Host
from enforcer.core.plan.interception import Interception
from enforcer.core.plan.network import Egress
from enforcer.core.plan.scan import Scan
from enforcer.core.plan.strength import RuleStrength
from enforcer.core.policy.model import Policy
from enforcer.core.startup.light import NamedTuple


class Plan(NamedTuple):
    """Everything that ``run`` applies, ``why`` asks and ``check --plan`` prints."""

    policy: Policy
    host: Host
    layers: tuple[str, ...]  # those in use
    scan: Scan
    view: View
    mounted: View  # what is really mounted: less than ``view`` where the LSM does the rest
    interception: Interception
    rules: PathRules
    egress: Egress
    entries: tuple[RuleStrength, ...] = ()
    notices: tuple[str, ...] = ()
    refusals: tuple[str, ...] = ()  # why this host will not run the policy

    def entry(self, rule: str) -> RuleStrength:
        """Return the strength of a rule that an earlier section has listed."""
        return next(entry for entry in self.entries if entry.rule == rule)
