"""What a section of a policy declares, in one place: its keys, mandate rule, live patching and plan entries.

Everything that could loosen a run by being forgotten is abstract, so a section that leaves it out fails the type
check and cannot be instantiated.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from enforcer.core.plan.interception import Traps
from enforcer.core.plan.model import Plan
from enforcer.core.plan.strength import RuleStrength
from enforcer.core.policy.context import Context
from enforcer.core.policy.fields import Field
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.model import Policy
from enforcer.core.policy.table import BUILT_IN, is_stated, listed
from enforcer.core.startup.light import Any, NamedTuple, TypeVar

Bound = TypeVar("Bound", int, float)
Tables = dict[str, dict[str, Any]]  # a policy being printed, by section
Blocks = list[tuple[str, Mapping[str, Any]]]  # further tables to print, each with its header

FIXED: Mapping[str, tuple[str, ...]] = {}  # as ``live``: a patch changes nothing until the next run


class Intersection(NamedTuple):
    """A run's policy and the mandate that it is being held to."""

    own: Policy
    mandate: Policy
    context: Context  # the run's
    environment: Mapping[str, str]  # the caller's
    bootstrap: Sequence[tuple[Pattern, tuple[str, ...]]]  # what is granted without saying, and for which accesses
    notices: list[str]  # of what was asked for in vain

    def lower(self, own: Bound, mandated: Bound, address: str) -> Bound:
        """Return the lower of two bounds if the mandate states the key. Its default binds nobody."""
        return min(own, mandated) if is_stated(self.mandate.sources, address) else own


class PlanPart(NamedTuple):
    """What one section adds to a plan. An entry that is off or advisory stops the run if the policy says so."""

    entries: Sequence[RuleStrength] = ()
    notices: Sequence[str] = ()
    refusals: Sequence[str] = ()


class Section(ABC):
    """One part of the policy format. Each method gets the policy as the earlier sections have left it."""

    @property
    @abstractmethod
    def keys(self) -> Mapping[str, Field]:
        """The keys that the section owns, as "table" or "table.key"."""

    @property
    @abstractmethod
    def in_mandate(self) -> bool:
        """Whether a mandate may state those keys."""

    @property
    @abstractmethod
    def live(self) -> Mapping[str, tuple[str, ...]]:
        """The fields that a patch can change, by the name under which it reports them. Others need a restart."""

    @abstractmethod
    def read(self, policy: Policy, context: Context) -> Policy:
        """Return the policy with this section read from ``policy.sources``. Unknown keys are already refused."""

    @abstractmethod
    def intersect(self, policy: Policy, both: Intersection) -> Policy:
        """Return the policy with this section held to the mandate. Raises PolicyError if the two cannot meet."""

    @abstractmethod
    def permissive(self, policy: Policy, mode: str, context: Context) -> Policy:
        """Return the policy with this section as ``--learn`` or ``--audit-only`` has it."""

    @abstractmethod
    def plan(self, plan: Plan) -> PlanPart:
        """Return the strength of each rule on this host. ``plan.entries`` has those of the earlier sections."""

    def restricts(self, policy: Policy) -> bool:
        """Whether this section alone makes a policy worth having."""
        return False

    def traps(self, policy: Policy) -> Traps:
        """Return the calls that this section needs trapped."""
        return Traps()

    def render(self, tables: Tables, policy: Policy) -> Blocks:
        """Correct the joined ``tables`` for ``--print-policy``, and return the tables of keys that merge ``APART``."""
        return []


def ordered_rules(policy: Policy, array: str, section: str = "") -> Iterator[dict[str, Any]]:
    """Yield the user's rules for printing, strongest first. Two sources may use one id, and one file may not."""
    seen = set()
    for source in reversed(policy.sources):
        table = source.data.get(section, {}) if section else source.data
        for rule in listed(table.get(array, [])) if source.rank != BUILT_IN else ():
            key = "id" if "id" in rule else "name"
            rule_id = rule[key]
            while rule_id in seen:
                rule_id += f" ({source.name})"
            seen.add(rule_id)
            yield {**rule, key: rule_id}
