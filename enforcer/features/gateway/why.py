"""``enforcer why endpoint``."""

from enforcer.core.base.errors import UsageError
from enforcer.core.base.text import suggestion
from enforcer.core.plan.build import Plan
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.rules import UNNAMED
from enforcer.core.policy.verdict import DEFAULT_RULE, DENY, Verdict
from enforcer.features.gateway.section.endpoints import evaluate_endpoint, read_path


def answer(plan: Plan, request: str) -> Verdict:
    if len(parts := request.split(":", 2)) < 3 or not all(parts):
        raise UsageError(f"expected NAME:METHOD:PATH, such as openai:POST:/v1/responses, not '{request}'")
    name, method, target = parts
    network = plan.policy.network
    routes = {route.name: route for route in network.routes} if network else {}
    if network is None or (route := routes.get(name)) is None:
        return Verdict(DENY, DEFAULT_RULE, f"this run would have no route {name}{suggestion(name, routes)}")
    try:
        path = read_path(target.partition("?")[0], route.encoded_slashes)
    except ValueError as error:
        return Verdict(DENY, "<malformed>", f"the path is ambiguous: {error}")
    verdict = NetworkEvaluator(network).for_route(route, UNNAMED)
    return evaluate_endpoint(name, route.rules, method.upper(), path) if verdict.allowed else verdict
