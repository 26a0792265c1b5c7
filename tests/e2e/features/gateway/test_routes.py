"""A route from end to end: the way in, the key, the rules, and the closed host."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import NATIVE_LAYERS
from tests.harness.mock_api import HOST, KEY, PORT, UPSTREAM, route

pytestmark = pytest.mark.layers(*NATIVE_LAYERS)

STATUS = "curl -s -o /dev/null -w '%{http_code} '"
RULES = """endpoint_rules = [
  { method = "*", path = "/v1/items/secret", action = "deny" },
  { method = "GET", path = "/v1/items/*" },
  { method = "POST", path = "/v1/chat/**" },
]"""


def test_a_route_works_and_its_host_is_closed(box, api):
    box.env["CANARY"] = KEY
    assert box.bare(f"curl -s {UPSTREAM}/direct").out == "ok\n"
    script = f"""
        echo $API_KEY
        curl -s -H "Authorization: Bearer $API_KEY" $API_BASE_URL/v1/items/1?q=2
        curl -s --noproxy '' -x $http_proxy $API_BASE_URL/v1/items/proxied
        curl -s --noproxy '' -px $http_proxy $API_BASE_URL/v1/items/tunnelled
        {STATUS} -X DELETE $API_BASE_URL/v1/items/1
        {STATUS} {UPSTREAM}/direct; {STATUS} --noproxy '*' {UPSTREAM}/direct
        {STATUS} --noproxy '*' --resolve {HOST}:{PORT}:{GOOD.ipv4} {UPSTREAM}/direct
        curl -s http://{OTHER.name}/; curl -s http://{HOST}/
    """
    result = box.sh(script, policy=route(RULES + '\nfake_format = "ghp_{rand:36}"', base="connected"))
    fake, *passed, rest, refusal = result.out.splitlines()
    assert re.fullmatch("ghp_[A-Za-z0-9]{36}", fake)
    assert (passed, rest) == (["ok"] * 3, f"403 000 000 000 hello from {OTHER.name}")
    assert "http://127.0.0.1:901/api, which is $API_BASE_URL" in refusal
    assert api.targets[1:] == ["GET /v1/items/1?q=2", "GET /v1/items/proxied", "GET /v1/items/tunnelled"]
    assert [each.headers.getall("Authorization") for each in api.seen[1:]] == [[f"Bearer {KEY}"]] * 3
    assert api.seen[1].headers["Host"] == f"{HOST}:{PORT}"
    first, *_, denied = result.of("http")
    wanted = {"route": "api", "method": "GET", "path": "/v1/items/1", "status": 200, "response_bytes": 3}
    assert first.items() >= wanted.items() and first["duration_ms"] > 0
    assert (denied["action"], denied["status"]) == ("deny", 403)
    assert "--allow-endpoint api:DELETE:/v1/items/1" in result.err


def test_the_rules_cannot_be_walked_round(keyed, api):
    attempts = {
        "/v1/items/secret": 403,
        "/v1/items/SECRET/": 403,
        "/v1/items/%73ecret": 403,
        "/v1/items/x/../../admin": 403,
        "/v1/items/%2e%2e/admin": 403,
        "/v1/items/..%2fadmin": 400,
        "/v1/items/..%5cadmin": 400,
        "/v1/items/%252e%252e": 400,
        "/v1/items/secret;x": 400,
        "/../other/v1/items/1": 400,
        "/v1/admin?/v1/items/1": 403,
        "/v1/items/1?_method=DELETE": 403,
        "/v1/items/1 -H X-HTTP-Method-Override:DELETE": 403,
        "/v1/items/1 -H X_HTTP_Method_Override:DELETE": 403,
        "/v1/chat -d a=1\\&%5Fmethod=DELETE": 403,
        "/v1/chat -F _method=DELETE": 403,
        """/v1/chat --json '{"_method":"DELETE"}'""": 403,
        f"/v1/items/1 -H Host:{OTHER.name}": 421,
        "/v1/items/1 -X TRACE": 403,
        "//v1/./x/..//items/%61%20b -H X-Original-URL:/admin -H X-Forwarded-Host:x": 200,
        "/v1/extra -X PUT": 200,
    }
    script = "\n".join(f"{STATUS} --path-as-is $API_BASE_URL{each.replace(';', chr(92) + ';')}" for each in attempts)
    result = keyed.sh(script, policy=route(RULES), flags=["--allow-endpoint", "api:PUT:/v1/extra"])
    assert dict(zip(attempts, map(int, result.out.split()), strict=True)) == attempts
    assert api.targets == ["GET /v1/items/a%20b", "PUT /v1/extra"]
    assert not [name for name in api.seen[0].headers if name.lower().startswith("x-")]
    assert len(result.denied("http")) == len(attempts) - 2


def test_each_way_of_injecting_in_a_policy_of_faradays(keyed, api):
    policy = f"""
        [meta]
        default_action = "allow"
        [network.routes.plain]
        upstream = "{UPSTREAM}/base/"
        credential_key = "plain"
        inject_header = "X-Token"
        credential_format = "Token {{}}"
        env_var = "CANARY"
        [network.routes.basic]
        upstream = "{UPSTREAM}"
        credential_key = "basic"
        inject_mode = "basic_auth"
        [network.routes.in-query]
        upstream = "{UPSTREAM}"
        secret = "env:CANARY"
        inject_mode = "query_param"
    """
    script = """
        curl -s -H "X-Token: mine" -H "Authorization: mine" -H "X-Note: $CANARY" -d "$CANARY" $PLAIN_BASE_URL/a
        curl -s -u me:mine $BASIC_BASE_URL/b
        curl -s "$IN_QUERY_BASE_URL/c?api%5Fkey=mine&note=$CANARY&x=1"
    """
    assert keyed.sh(script, policy=policy, env={"BASIC_API_KEY": "alice:wonderland"}).out == "ok\n" * 3
    plain, basic, query = api.seen
    assert (plain.target, plain.headers.getall("X-Token")) == ("/base/a", [f"Token {KEY}"])
    assert "Authorization" not in plain.headers and "X-Note" not in plain.headers
    assert plain.body.startswith(b"enforcer_")  # the real key never takes the fake one's place
    assert basic.headers.getall("Authorization") == ["Basic " + base64.b64encode(b"alice:wonderland").decode()]
    assert query.target == f"/c?x=1&api_key={KEY}"


def test_a_host_that_is_opened_gets_no_key_and_check_warns(keyed, api):
    for policy in (route(f"allow_direct = true\n{RULES}"), route(f'{RULES}\n[network]\nallowed_hosts = "{HOST}"')):
        assert keyed.sh(f"curl -s {UPSTREAM}/admin", policy=policy).out == "ok\n"
        assert "Authorization" not in api.seen[-1].headers
        checked = keyed.enforcer("check", "--json", "--plan", policy=policy)
        assert "can be walked round" in checked.out
        strengths = {each["rule"]: each["strength"] for each in json.loads(checked.out)["rules"]}
        assert (strengths["routes:api"], strengths["routes:api:endpoint_rules"]) == ("broker", "advisory")


def test_responses_without_a_body_keep_the_connection_in_step(keyed, api):
    @api.on("/empty")
    async def empty(request, seen):
        return web.Response(status=int(request.query["status"]))

    each = "-s -o /dev/null -w '%{http_code}:%header{content-length}:%{num_connects} '"
    steps = ["-I $API_BASE_URL/", *(f"$API_BASE_URL/empty?status={code}" for code in (204, 304, 201)), "$API_BASE_URL"]
    result = keyed.sh("curl " + " --next ".join(f"{each} {step}" for step in steps), policy=route())
    assert result.out == "200:3:1 204::0 304::0 201:0:0 200:3:0 "
    assert len(result.of("net")) == 1 and not any("error" in event for event in result.of("http"))


def test_a_missing_secret_stops_the_run_by_name(user_box):
    result = user_box.run("touch", "ran", policy=route())
    assert result.status == 125 and "CANARY is not set" in result.err
    assert not (user_box.workspace / "ran").exists()


def test_a_run_without_routes_loads_no_aiohttp(keyed, internet):
    def loaded(**options):
        run = keyed.start_run("bash", "-c", f"curl -s {GOOD.name}; read", stdin=subprocess.PIPE, **options)
        assert run.stdout.readline().startswith(b"hello")
        family = [run.pid, *Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()]
        found = any("aiohttp" in Path(f"/proc/{pid}/maps").read_text() for pid in family)
        keyed.finish(run, b"\n")
        return found

    assert loaded(policy=route(base="connected")) and not loaded(flags=["--profile", "connected"])


def test_why_gives_the_gateways_verdicts(user_box):
    asked = {
        "api:GET:/v1/items/1?q": 0,
        "api:get:/v1/items/%73ecret": 1,
        "api:GET:/v1/a;b": 1,
        "apy:GET:/": 1,
        "api": 2,
    }
    assert {each: user_box.enforcer("why", "endpoint", each, policy=route(RULES)).status for each in asked} == asked
    closed = user_box.enforcer("why", "connect", f"{HOST}:443", policy=route(base="connected"))
    assert closed.status == 1 and "$API_BASE_URL" in closed.out


def test_a_body_is_evaluated_by_the_type_that_the_upstream_is_told(keyed, api):
    attempts = [
        "-H Content-Type:text/plain -H Connection:Content-Type -d _method=DELETE",
        '-H "Content-Type: text/plain; k=$API_KEY" -d _method=DELETE',
        "-H Content-Type:text/plain -H Content_Type:application/x-www-form-urlencoded -d _method=DELETE",
        r"""-H Content-Type:application/json -d '{"\u005Fm\u0065thod": "DELETE"}'""",
        """-H 'Content-Type:multipart/form-data;boundary=b' -d "Content-Disposition: form-data; NAME='_method'" """,
        "-H Content-Type:text/plain -d _method=DELETE",
        """-H Content-Type:application/json -d '{"payment_method": "card"}'""",
    ]
    script = "; ".join(f"curl -so /dev/null -w '%{{http_code}} ' {each} $API_BASE_URL/a" for each in attempts)
    result = keyed.sh(script, policy=route('endpoint_rules = [{ method = "POST", path = "/a" }]'))
    assert result.out == "403 " * 5 + "200 " * 2 and len(api.seen) == 2


def test_other_spellings_of_a_route(keyed, api):
    keys = 'credential_key = "env://CANARY"\ninject_mode = "query_param"\nquery_param_name = "token"'
    keys += '\ninject_header = "Authorization"'
    policy = f'[network.routes.api]\nupstream = "{UPSTREAM}"\n{keys}\ncredential_format = "v1.{{credential}}"'
    assert keyed.sh("curl -s $API_BASE_URL/a", policy=policy).out == "ok\n"
    assert api.targets == [f"GET /a?token=v1.{KEY}"]


def test_dlp_is_advisory_where_the_models_host_is_open(user_box):
    def strength(settings):
        policy = route(f'provider = "openai"\n{settings}\n[dlp]')
        lines = user_box.enforcer("check", "--plan", policy=policy).out.splitlines()
        return next(line for line in lines if "dlp" in line.split())

    assert "broker" in strength("") and "advisory" in strength("allow_direct = true")
