"""Routes that are incomplete, absent or mistaken."""

import pytest

from tests.features.gateway.test_routes import HEAD, ROUTE, routes


def test_a_providers_name_is_enough_to_add_to_the_route_that_an_agents_profile_brings(shelf):
    (route,) = routes(shelf, "[network.routes.anthropic]\nrate_limits = { tokens_per_minute = 600 }")
    assert (route.upstream.host, route.secret.fallback) == ("api.anthropic.com", "ANTHROPIC_API_KEY")


@pytest.mark.parametrize("mistake", ["rate_limits = 1", 'endpoint_rules = [{ method = "GET" }]'])
def test_an_optional_route_is_checked_without_its_key(shelf, mistake):
    assert mistake.split()[0] in shelf.error(f'{HEAD}provider = "openai"\noptional = true\n{mistake}')


def test_a_parameter_is_not_taken_in_silence_where_the_key_goes_in_a_header(shelf):
    assert 'inject_mode = "query_param"' in shelf.error(f'{ROUTE}secret = "env:A"\ninject_param = "token"')
