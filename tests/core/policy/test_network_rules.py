"""Network rules, redirects and the company proxy, as verdicts. Nothing is sent anywhere."""

import itertools
import random

import pytest

from enforcer.api.render import render
from enforcer.core.ebpf.net_rules import ANY_PORT, name_ports, policy_routes
from enforcer.core.policy.match.addresses import parse_address
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.rules import UNKNOWN, Client, RuleSet
from enforcer.core.policy.network.upstream_proxy import read_upstream

GIT, CURL = (Client(1, (f"/usr/bin/{name}",), (name,), (name,)) for name in ("git", "curl"))
FRESH_GIT = Client(1, ("/h/w/git",), ("git",))
POLICY = """
[network]
allowed_hosts = ["*.open.example"]
denied_hosts = ["bad.code.example"]
rule = [
  { id = "no-curl", program = "curl", hosts = ["a.open.example"], action = "deny" },
  { id = "code", program = "git", hosts = ["*.code.example"], ports = [22], action = "allow" },
  { id = "no-lab", cidrs = ["192.0.2.0/24"], action = "deny" },
  { id = "office", cidrs = ["10.1.0.0/16"], ports = [5432], action = "allow" },
  { id = "built", program = "${WORKSPACE}/g*", ports = [8443], action = "allow" },
  { id = "cache", program = "git", hosts = ["localhost:6379"], action = "allow" },
]
dns_redirect = [{ name = "pin", match = 'db\\.open\\.example', resolve_to = "10.9.9.9", on_failure = "fail_open" }]
connect_redirect = [
  { name = "by-address", match = '10\\.9\\.9\\.9:1', redirect_to = "gate.example:2", on_failure = "retry_original" },
  { name = "any-port", match = 'old\\.open\\.example', redirect_to = "db.open.example" },
]
[threat_feeds]
feeds = [{ name = "bad", url = "https://feeds.example/hosts", format = "hostfile" }]
local_lists = ["bad.txt"]
sync_interval = "1h30m"
"""


@pytest.fixture
def network(shelf):
    return shelf.load(POLICY).network


@pytest.mark.parametrize(
    ("host", "port", "client", "rule", "allowed"),
    [
        ("x.code.example", 22, GIT, "code", True),
        ("x.code.example", 443, GIT, "<default>", False),
        *(("x.code.example", 22, client, "<default>", False) for client in (CURL, UNKNOWN, FRESH_GIT)),
        ("x.code.example", None, None, "code", True),
        ("bad.code.example", 22, GIT, "denied_hosts:bad.code.example", False),
        *(("a.open.example", 443, client, "no-curl", False) for client in (CURL, UNKNOWN)),
        *(("a.open.example", 443, client, "allowed_hosts:*.open.example", True) for client in (GIT, None)),
        ("64:ff9b::c000:201", 8443, FRESH_GIT, "no-lab", False),
        ("10.1.2.3", 5432, UNKNOWN, "office", True),
        ("203.0.113.1", 8443, FRESH_GIT, "built", True),
        *((host, 8443, FRESH_GIT, "<default>", False) for host in ("10.2.0.1", "127.0.0.1", "localhost")),
        ("169.254.169.254", 8443, FRESH_GIT, "<metadata>", False),
        ("localhost", 6379, GIT, "cache", True),
        ("127.0.0.1", 6379, GIT, "cache", True),
        ("127.0.0.1", 6379, CURL, "<default>", False),
    ],
)
def test_verdicts(network, host, port, client, rule, allowed):
    verdict = NetworkEvaluator(network).connect(host, port, client)
    assert (verdict.rule_id, verdict.allowed) == (rule, allowed)


def test_ranges_apply_to_what_a_name_resolves_to(network):
    evaluator = NetworkEvaluator(network)
    assert evaluator.resolved("b.open.example", 80, "192.0.2.7", GIT).rule_id == "no-lab"
    assert evaluator.resolved("x.code.example", 22, "10.1.0.1", GIT).rule_id == "<private>"
    assert evaluator.resolved("b.open.example", 5432, "10.1.0.1", GIT) is None


def test_a_denied_name_cannot_be_asked_of_an_allowed_address(network):
    assert NetworkEvaluator(network).claimed("10.1.2.3", 5432, "a.open.example", CURL).rule_id == "no-curl"
    assert NetworkEvaluator(network).claimed("10.1.2.3", 5432, "a.open.example", GIT) is None


@pytest.mark.parametrize(
    ("host", "port", "legs"),
    [
        ("db.open.example", 1, [("gate.example", 2), ("10.9.9.9", 1), ("db.open.example", 1)]),
        ("old.open.example", 7, [("10.9.9.9", 7)]),
        ("xold.open.example", 7, [("xold.open.example", 7)]),
    ],
)
def test_where_redirects_lead(network, host, port, legs):
    assert [leg[:2] for leg in network.redirects.dial_targets(host, port)] == legs


@pytest.mark.parametrize(
    ("address", "port", "passes"),
    [("10.9.9.9", 80, True), ("10.1.2.3", 5432, True), ("203.0.113.1", 8443, True), ("203.0.113.1", 80, False)],
)
def test_the_kernel_passes_what_a_rule_or_a_redirect_could_allow(network, address, port, passes):
    routes = [r for r in policy_routes(network) if r.span.holds(parse_address(address)) and r.port in (port, ANY_PORT)]
    assert (not min(routes, key=lambda r: (r.span.last - r.span.first, not r.port)).denied_by) == passes


def test_the_kernel_passes_the_ports_that_some_program_may_use(network):
    assert name_ports(network, NetworkEvaluator(network), "x.code.example") == {ANY_PORT: "<default>", 22: "", 8443: ""}


def test_printing_keeps_the_meaning(shelf, network):
    assert shelf.load(render(shelf.load(POLICY), shelf.context)).network == network
    assert network.feeds.interval == 5400 and network.feeds.feeds[1].location == f"{shelf.directory}/bad.txt"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dns_redirect = [{ name = 'a', match = 'x', resolve_to = '169.254.169.254' }]", "always denied"),
        ("dns_redirect = [{ name = 'a', match = 'x', resolve_to = 'name.example' }]", "IPv4 or IPv6"),
        ("dns_redirect = [{ name = 'a', match = '*.x', resolve_to = '::1' }]", "subdomains are"),
        ("connect_redirect = [{ name = 'a', match = 'x', redirect_to = 'metadata.goog:80' }]", "always denied"),
        ("connect_redirect = [{ name = 'a', match = 'x', redirect_to = 'y', tls.mode = 'rewrite_sni' }]", "needs sni"),
        ("rule = [{ id = 'a', hosts = [], action = 'allow' }]", "empty"),
        ("rule = [{ id = 'a', programs = 'git', action = 'allow' }]", "did you mean 'program'"),
        ("upstream_proxy = 'socks5://a:hunter2@x'", "http:// or https://"),
        ("[threat_feeds]\nfeeds = [{ name = 'a', url = 'https://me:hunter2@x/' }]", "a user name or a password"),
        ("[threat_feeds]\nsync_interval = '6 hours'", "a duration"),
    ],
)
def test_errors(shelf, line, message):
    error = shelf.error(f"[network]\n{line}\n")
    assert message in error and error.startswith("policy.toml:") and "hunter2" not in error


@pytest.mark.parametrize(
    ("host", "port", "direct"),
    [
        *((host, 443, True) for host in ("corp.example", "a.corp.example", "10.3.0.1", "localhost", "x.lab")),
        *((host, 443, False) for host in ("notcorp.example", "11.3.0.1", "git.example")),
        ("git.example", 22, True),
    ],
)
def test_no_proxy(context, host, port, direct):
    variables = {"HTTPS_PROXY": "gate:3128", "no_proxy": ".CORP.example, 10.0.0.0/8,git.example:22,*.lab,<local>"}
    endpoint = read_upstream([], context._replace(variables=variables)).endpoint(host, port, plain=False)
    assert (endpoint and endpoint.url()) == (None if direct else "http://gate:3128")


def test_a_public_address_serves_only_allowed_names(shelf):
    evaluator = NetworkEvaluator(shelf.load("[network]\nallowed_hosts = ['203.0.113.1', 'a.example']\n").network)
    assert evaluator.claimed("203.0.113.1", 443, "b.example").rule_id == "<default>"
    assert [evaluator.claimed("203.0.113.1", 443, claim) for claim in ("203.0.113.1", "a.example")] == [None, None]


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_a_range_closes_the_loopback_and_never_opens_it(shelf, host):
    def evaluate(span, action, extra):
        rule = f"rule = [{{ id = 'r', cidrs = ['{span}'], action = '{action}' }}]"
        return NetworkEvaluator(shelf.load(f"[network]\n{extra}\n{rule}\n").network)

    for span in ("127.0.0.0/8", "::1/128"):
        assert evaluate(span, "deny", "allowed_local_ports = [80]").connect(host, 80, CURL).rule_id == "r"
    opened = evaluate("0.0.0.0/0", "allow", "allowed_hosts = ['*']")
    assert not opened.connect(host, 80, CURL).allowed
    assert opened.resolved("a.example", 80, "127.0.0.1", CURL).rule_id == "<private>"


def test_the_program_matters_only_where_a_rule_could_match(shelf):
    rule = "rule = [{ id = 'r', program = 'git', hosts = ['*.a.example'], ports = [22], action = 'allow' }]"
    evaluator = NetworkEvaluator(shelf.load(f"[network]\n{rule}\n").network)
    places = (("x.a.example", 22), ("x.a.example", 443), ("b.example", 22))
    assert [evaluator.depends_on_program(*place) for place in places] == [True, False, False]


@pytest.mark.parametrize(
    ("line", "allowed"),
    [("published_ports = [3000]", True), ("upstream_proxy = 'x'", True), ("allowed_hosts = []", False)],
)
def test_feeds_leave_the_rest_open_until_something_is_listed(shelf, line, allowed):
    network = shelf.load(f"[network]\n{line}\n[threat_feeds]\nlocal_lists = ['bad.txt']\n").network
    assert NetworkEvaluator(network).connect("a.example", 443).allowed == allowed


@pytest.mark.parametrize("seed", range(4))
def test_looking_rules_up_by_host_finds_what_trying_them_all_would(shelf, seed):
    chance = random.Random(seed)
    hosts = ["a.test", "b.a.test", "localhost", "x.localhost", "127.0.0.1", "::1", "8.8.8.8", "64:ff9b::808:808"]
    values = {"hosts": [*hosts, "*.test", "*", "a.test:22"], "cidrs": ["8.8.0.0/16"], "ports": [22], "program": ["ssh"]}
    text = "".join(
        f"[[network.rule]]\nid = 'r{number}'\naction = '{chance.choice(['allow', 'deny'])}'\n"
        + "".join(f"{key} = {chance.choice(values[key])!r}\n" for key in values if chance.random() < odds[key])
        for number in range(12)
        for odds in [{"hosts": 1, "cidrs": 0.1, "ports": 0.3, "program": 0.3}]
    )
    indexed, plain = (RuleSet(shelf.load(text).network.rules) for _ in range(2))
    plain._about = lambda hosts: plain._rules
    questions = list(itertools.product(hosts, (22, 443, None), (None, UNKNOWN), ("", "8.8.8.8", "127.0.0.2")))
    assert [indexed.match(*each) for each in questions] == (expected := [plain.match(*each) for each in questions])
    assert len(set(expected)) > 3
    assert all(indexed.depends_on_program(host, 22) == plain.depends_on_program(host, 22) for host in hosts)
