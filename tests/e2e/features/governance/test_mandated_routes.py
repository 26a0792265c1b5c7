"""Routes, the company proxy and delivered secrets under a mandate."""

from tests.e2e.features.gateway.conftest import *  # noqa: F403
from tests.harness.clients import BASE, curl
from tests.harness.internet import GOOD, OTHER
from tests.harness.mock_api import HOST, KEY, UPSTREAM, route

CONNECTED = '[meta]\nextends = ["connected"]\n'
STATUS = "curl -s -o /dev/null -w '%{http_code} '"


def test_its_endpoint_rules_bind_the_runs_route_and_stand_in_for_none(keyed, api, mandate):
    rules = 'endpoint_rules = [{ method = "GET", path = "/v1/**" }]\n'
    mandate(f'{CONNECTED}[network]\nprivate_hosts = ["*"]\n[network.routes.api]\nupstream = "{UPSTREAM}"\n{rules}')
    script = f"{STATUS} $API_BASE_URL/v1/a; {STATUS} -X DELETE $API_BASE_URL/v1/a; {STATUS} {UPSTREAM}/v1/direct"
    result = keyed.sh(script, policy=route("allow_direct = true"), flags=["--allow-endpoint", "api:*:/**"])
    assert result.out == "200 403 000 " and api.targets == ["GET /v1/a"] and KEY in api.seen[0].headers["Authorization"]
    assert result.denied("http")[0]["rule_id"] == "mandate:<default>" and "to allow it" not in result.err
    assert keyed.sh(script, flags=["--allow-domain", HOST]).out == "200 403 000 " and len(api.targets) == 2
    assert keyed.sh("echo ${API_BASE_URL:-none}").out == "none\n"


def test_its_route_serves_a_run_that_asked_for_the_hosts_network(keyed, api, mandate):
    mandate(f'[network]\nprivate_hosts = ["*"]\n[network.routes.api]\nupstream = "{UPSTREAM}"\n')
    result = keyed.sh(f"{STATUS} $API_BASE_URL/v1/a", policy='[meta]\ndefault_action = "allow"\n')
    assert result.out == "200 " and api.targets == ["GET /v1/a"]


def test_a_route_a_redirect_or_a_proxy_opens_no_host(keyed, api, internet, mandate):
    mandate(f'[network]\nallowed_hosts = ["{GOOD.name}:80"]\n')
    assert keyed.sh(f"{STATUS} $API_BASE_URL/v1/a", policy=route("")).out == "403 " and not api.targets
    redirect = f'[[network.connect_redirect]]\nname = "r"\nmatch = ".*"\nredirect_to = "{OTHER.name}"\n'
    assert "would lead round it" in keyed.run("true", policy=BASE + redirect).err
    flags, proxy = ["--allow-domain", GOOD.name], {"http_proxy": f"http://{OTHER.name}:80"}
    result = keyed.sh(curl(f"http://{GOOD.name}/"), flags=flags, env=proxy)
    assert result.status == 0 and "the mandate does not name it" in result.err and not internet.reached(OTHER)


def test_a_delivery_brings_in_nothing_that_it_keeps_out(keyed, mandate):
    keyed.write(keyed.home / ".aws/credentials", KEY, 0o600)
    mandate(CONNECTED + '[env]\ndrop = ["CANARY"]\n')
    for source in ("env:CANARY", "file:~/.aws/credentials", "cmd:/bin/cat /etc/hostname"):
        result = keyed.run("env", policy=f'{BASE}[[secret]]\nenv = "PLAIN"\ndeliver = "env"\nsecret = "{source}"\n')
        assert result.status == 125 and "cannot be delivered: the mandate" in result.err
