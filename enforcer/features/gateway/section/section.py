"""The gateway's part of the policy format."""

from enforcer.core.plan.model import Plan
from enforcer.core.policy.context import Context
from enforcer.core.policy.fields import named
from enforcer.core.policy.model import Policy
from enforcer.core.policy.table import BUILT_IN, Table, sections
from enforcer.core.sections.section import FIXED, Blocks, Intersection, PlanPart, Section, Tables
from enforcer.core.startup.light import Any
from enforcer.features.gateway.section.routes import ROUTE, joined_routes, read_routes


def _joined(earlier: Any, value: Any, table: Table, context: Context) -> dict[str, Any]:
    return joined_routes(earlier or {}, value, inherited=table.source.rank == BUILT_IN)


class RoutesSection(Section):
    """The ``[network.routes.NAME]`` tables."""

    keys = {"network.routes": named(ROUTE, _joined)}
    in_mandate = True
    live = FIXED

    def read(self, policy: Policy, context: Context) -> Policy:
        routes = read_routes(sections(policy.sources, "network"), context)
        return policy._replace(network=policy.network and policy.network._replace(routes=routes))

    def intersect(self, policy: Policy, both: Intersection) -> Policy:
        if not (policy.network and both.mandate.network and both.mandate.network.routes):
            return policy
        from enforcer.features.gateway.section.intersect import intersect_routes

        return policy._replace(
            network=policy.network._replace(routes=intersect_routes(both.own.network, both.mandate.network))
        )

    def permissive(self, policy: Policy, mode: str, context: Context) -> Policy:
        return policy

    def plan(self, plan: Plan) -> PlanPart:
        if not ((network := plan.policy.network) and network.routes):
            return PlanPart()
        from enforcer.core.policy.network.ask_evaluator import if_approved
        from enforcer.features.gateway.section.plan import route_entries, route_notices

        return PlanPart(route_entries(network, plan.entry("network")), route_notices(if_approved(network)))

    def render(self, tables: Tables, policy: Policy) -> Blocks:
        routes = tables.get("network", {}).pop("routes", {})
        return [(f"[network.routes.{name}]", route) for name, route in routes.items()]


SECTION = RoutesSection()
