"""Settings that a mandate and a run both have, and a policy that is read again."""

import pytest

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.load.sources import PolicyPath, SourceLoader
from enforcer.core.policy.table import Source
from enforcer.core.sections.merge import intersect, merge
from enforcer.core.sections.section import Intersection
from enforcer.features.gateway.section.values import RateLimits
from enforcer.features.governance.signing.reload import reload_sources
from enforcer.registry import FEATURES

CONTEXT = Context({"HOME": "/h", "WORKSPACE": "/h/w", "SANDBOX_CACHE": "/h/cache"}, str, features=FEATURES)


def meet(own, mandated):
    policies = (merge([Source("s", "\n", data, 1)], CONTEXT) for data in (own, mandated))
    return intersect(Intersection(*policies, CONTEXT, {}, [], []))


def metered(**limits):
    return {
        "network": {
            "routes": {
                "api": {"upstream": "https://a.test", "provider": "openai", "secret": False, "rate_limits": limits}
            }
        }
    }


def test_each_rate_limit_is_the_lower():
    both = meet(metered(requests_per_minute=30), metered(requests_per_minute=60, tokens_per_minute=100, token_burst=20))
    assert both.network.routes[0].limits == RateLimits(30, 5, 100, 20)


def test_a_burst_of_the_runs_does_not_outgrow_the_one_that_the_mandate_implies():
    both = meet(metered(requests_per_minute=1000, request_burst=1000), metered(requests_per_minute=12))
    assert both.network.routes[0].limits == RateLimits(12, 2, 0, 0)


def test_feeds_are_joined_under_the_stricter_settings():
    def feeds(url, **settings):
        return {"network": {}, "threat_feeds": {"feeds": [{"name": "bad", "url": url}], **settings}}

    own = feeds("https://own.test/a", action="audit", allowlist=["a.test", "b.test"], required=False)
    both = meet(own, feeds("https://fleet.test/a", allowlist=["b.test"], required=True)).network.feeds
    assert [(feed.name, feed.location) for feed in both.feeds] == [
        ("bad", "https://fleet.test/a"),
        ("bad (own)", "https://own.test/a"),
    ]
    assert both.denies and both.required and set(both.allowlist) == {"b.test"}


def test_a_run_with_no_network_block_keeps_a_company_proxy_that_the_mandate_names():
    context = CONTEXT._replace(variables={**CONTEXT.variables, "https_proxy": "http://proxy.test:3128"})
    own = merge([Source("s", "\n", {"meta": {"default_action": "allow"}}, 1)], context)
    for hosts, used in ((["*", "proxy.test"], True), (["*"], False)):
        mandate = merge([Source("s", "\n", {"network": {"allowed_hosts": hosts}}, 1)], CONTEXT)
        both = intersect(Intersection(own, mandate, context, {}, [], notices := []))
        assert bool(both.network.upstream.endpoint("a.test", 443, plain=False)) == used != bool(notices)


def test_a_delivery_is_evaluated_by_the_callers_variables_and_not_a_sessions():
    stored = CONTEXT._replace(variables={**CONTEXT.variables, "CANARY": ""})
    data = {"meta": {"default_action": "allow"}, "secret": [{"env": "A", "deliver": "env", "secret": "env:CANARY"}]}
    own, mandate = (merge([Source("s", "\n", each, 1)], stored) for each in (data, {"env": {"drop": ["CANARY"]}}))
    with pytest.raises(PolicyError, match="withholds CANARY"):
        intersect(Intersection(own, mandate, stored, {"CANARY": "the-value"}, [], []))


def test_a_patch_that_made_the_default_ask_outlives_a_new_file(tmp_path):
    (path := tmp_path / "p.toml").write_text('[meta]\nextends = []\ndefault_action = "allow"\n')
    source_loader = SourceLoader(library := PolicyPath(str(tmp_path)), CONTEXT)
    source_loader.add_policy(str(path))
    patch = Source("a patch", "\n", {"meta": {"default_action": "ask"}}, 2)
    assert merge(reload_sources([*source_loader.sources, patch], library, CONTEXT), CONTEXT).default_action == "ask"
