"""Routes as policy: reading, merging, paths, and verdicts. Nothing is sent anywhere."""

import random
from urllib.parse import unquote

import pytest

from enforcer.api.render import render
from enforcer.core.ebpf.net_rules import ANY_PORT, name_ports
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.features.gateway.section.endpoints import EndpointRule, evaluate_endpoint, read_path, spell

HEAD = "[network.routes.a]\n"
ROUTE = HEAD + 'upstream = "https://api.test"\n'


def routes(shelf, text, variables=None, **flags):
    shelf.context = shelf.context._replace(variables={**shelf.context.variables, **(variables or {})})
    return shelf.load(text, **flags).network.routes


@pytest.mark.parametrize(
    ("raw", "sent"),
    [
        ("/", "/"),
        ("//a///b/", "/a/b/"),
        ("/a/./b/../c", "/a/c"),
        ("/a/%2E%2e/c/.", "/c/"),
        ("/%61%3a%7e/%c3%a9/a%20b/100%25", "/a:~/%C3%A9/a%20b/100%25"),
    ],
)
def test_a_path_has_one_spelling(raw, sent):
    assert spell(read_path(raw)) == sent


@pytest.mark.parametrize(
    "raw",
    [
        *("a", "/..", "/a%2fb", "/a\\b", "/a%5Cb", "/a;b", "/..%3b/b", "/%2541", "/%u002e", "/%2", "/a%00", "/a%0a"),
        *("/%c0%ae", "/%ef%bc%8f", "/%ef%bc%8e%ef%bc%8e", "/a%20", "/a%3fb", "/a#b", "/\udcff", "/a" * 300),
    ],
    ids=lambda raw: ascii(raw[:20]),
)
def test_an_ambiguous_path_is_refused(raw):
    with pytest.raises(ValueError, match=r"^(it|a segment)"):
        read_path(raw)


def test_what_is_sent_reads_as_what_was_evaluated():
    chance, accepted = random.Random(7), 0
    pieces = ("/", "/", "a", ".", "..", "%2e", "%2F", "%25", "2e", "%", "%20", "é", "%41", "+", "*")
    for _ in range(3000):
        try:
            path = read_path("/" + "".join(chance.choices(pieces, k=chance.randrange(7))), encoded_slashes=True)
        except ValueError:
            continue
        accepted += 1
        assert read_path(sent := spell(path), encoded_slashes=True) == path
        assert unquote(unquote(sent)) == unquote(sent) and not {".", ".."} & set(unquote(sent).split("/"))
    assert accepted > 1000


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("/a/*", ["/a/b", "/a/b/"], ["/a", "/a/", "/a/b/c", "/A/b", "/a/b%2Fc"]),
        ("/a/**", ["/a", "/a/b/c", "/a/b%2Fc"], ["/ab", "/"]),
        ("/**/z/*", ["/z/1", "/z/z/z/1"], ["/a/z"]),
        ("/m/*:run", ["/m/x:run"], ["/m/x:walk"]),
        ("/[a]", ["/%5Ba%5D"], ["/a"]),
        ("/**/a" * 20 + "/b", [], ["/a" * 200]),
    ],
)
def test_patterns(pattern, matching, others):
    rules = [EndpointRule("*", pattern)]
    allowed = [raw for raw in matching + others if evaluate_endpoint("r", rules, "GET", read_path(raw, True)).allowed]
    assert allowed == matching


def test_a_denial_of_get_covers_head():
    rules = [EndpointRule("GET", "/a", "deny"), EndpointRule("*", "/**")]
    assert [evaluate_endpoint("r", rules, method, ("a",)).allowed for method in ("HEAD", "PUT")] == [False, True]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (HEAD, "no source gives this route an upstream"),
        ('[network.routes."a/b"]', "a route's name"),
        (HEAD + 'upstream = "api.test"', "expected a URL"),
        (HEAD + 'upstream = "https://me:hunter2@api.test"', "cannot hold a password"),
        (HEAD + 'upstream = "http://169.254.169.254"', "always denied"),
        (HEAD + 'upstream = "http://api.test"\nintercept = true', "https://"),
        (ROUTE + 'secret = "hunter2"', "never the value itself"),
        (ROUTE + 'secret = "env:A"\ncredential_key = "a"', "keep one"),
        (ROUTE + 'inject_mode = "heder"', "did you mean 'header'"),
        (ROUTE + 'inject_header = "Host"', "can carry a key"),
        (ROUTE + 'inject_template = "Bearer"', "where the key goes"),
        (ROUTE + 'fake_format = "k{rand:4}"', "at least 16"),
        (ROUTE + 'endpoint_rules = [{ method = "GET" }]', "needs a path"),
        (ROUTE + 'endpoint_rules = [{ method = "GTE", path = "/" }]', "one HTTP method"),
        (ROUTE + 'endpoint_rules = [{ path = "/a**" }]', "whole segments"),
        (ROUTE + 'endpoint_rules = [{ path = "/a?b=1" }]', "leave the query out"),
        (ROUTE + "rate_limits = { request_burst = 5 }", "without requests_per_minute"),
        (ROUTE + "rate_limits = { tokens_per_minute = 5 }", "with a provider"),
    ],
)
def test_errors(shelf, text, advice):
    error = shelf.error(text)
    assert error.startswith("policy.toml:") and advice in error and "hunter2" not in error


def test_a_providers_host_brings_its_sdks_defaults(shelf):
    text = '[network.routes.gpt]\nupstream = "https://api.openai.com"\ncredential_key = "openai"\n'
    (route,) = routes(shelf, text + "rate_limits = { requests_per_minute = 3, tokens_per_minute = 600 }")
    assert (route.base_url(9), route.credential_env) == ("http://127.0.0.1:9/gpt/v1", "OPENAI_API_KEY")
    assert (route.base_url_env, route.limits) == (("GPT_BASE_URL", "OPENAI_BASE_URL"), (3, 1, 600, 100))
    assert routes(shelf, text.replace(".com", ".com/v1"))[0].base_url_suffix == ""


@pytest.mark.parametrize(
    ("own", "upstream", "suffix"),
    [
        ("", "https://api.openai.com", "/v1"),
        ("https://relay.test/x/v1/", "https://relay.test/x", "/v1"),
        ("http://localhost:4000", "http://localhost:4000", ""),
    ],
)
def test_an_optional_route_needs_its_key_and_follows_the_users_base_url(shelf, own, upstream, suffix):
    text = HEAD + 'provider = "openai"\noptional = true'
    assert not routes(shelf, text, {"OPENAI_API_KEY": " ", "OPENAI_BASE_URL": "not read"})
    (route,) = routes(shelf, text, {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": own})
    assert (route.upstream.url, route.base_url_suffix) == (upstream, suffix)


def test_sources_merge_by_key_and_print_as_they_merged(shelf):
    base = 'secret = "env:A"\noptional = true\nenv_var = "X"\nrate_limits = { requests_per_minute = 60 }\n'
    shelf.write("base.toml", ROUTE + base + 'endpoint_rules = { path = "/base" }')
    text = f'[meta]\nextends = ["github", "./base.toml"]\n{HEAD}credential_key = "b"\ncredential_env = "Y"\n'
    text += 'rate_limits = { request_burst = 2 }\nendpoint_rules = [{ path = "/file" }]'
    flag = {"endpoint_rules": [{"method": "put", "path": "/flag"}]}
    policy = shelf.load(text, network={"routes": {"a": flag, "github": flag}})
    github, route = policy.network.routes
    assert [rule.path for rule in route.rules] == ["/flag", "/file", "/base"] and github.rules[0].method == "PUT"
    assert (route.secret.location, route.credential_env, route.limits[:2]) == ("b", "Y", (60, 2))
    assert shelf.load(render(policy, shelf.context)).network.routes == policy.network.routes


def test_an_empty_list_of_rules_is_no_rules(shelf):
    assert routes(shelf, ROUTE + "endpoint_rules = []")[0].rules == ()


@pytest.mark.parametrize(
    ("route", "network", "open_ports"),
    [
        ("", 'allowed_hosts = ["*", "*.test"]', []),
        ("", 'rule = { id = "r", hosts = "api.test", action = "allow" }', []),
        ("", 'allowed_hosts = ["*", "api.test:22"]', [22]),
        ("", 'allowed_hosts = "api.test"', [22, 443]),
        ("allow_direct = true", "", [443]),
        ("allow_direct = true", 'denied_hosts = "*.test"', []),
        ("intercept = true", 'allowed_hosts = "*"', [443]),
        ("intercept = true", "block = true", []),
    ],
)
def test_the_upstream_is_closed_unless_it_is_opened_by_name(shelf, route, network, open_ports):
    loaded = shelf.load(f"[network]\n{network}\n{ROUTE}{route}").network
    evaluator = NetworkEvaluator(loaded)
    assert [port for port in (22, 443) if evaluator.connect("api.test", port).allowed] == open_ports
    assert evaluator.connect("api.test", None).allowed == bool(open_ports)
    in_kernel = name_ports(loaded, evaluator, "api.test")
    assert [port for port in (22, 443) if not in_kernel.get(port, in_kernel[ANY_PORT])] == open_ports


def test_an_upstream_may_be_private_and_never_a_metadata_service(shelf):
    evaluator = NetworkEvaluator(shelf.load(ROUTE).network)
    assert evaluator.resolved("api.test", 443, "10.0.0.5") is None
    assert evaluator.resolved("api.test", 443, "169.254.169.254").rule_id == "<metadata>"
