"""The cgroup programs. Every attempt is made in an empty network namespace, at documentation addresses."""

import os
import random
import socket
import sys

import pytest

from enforcer.core.ebpf.events import NetworkDenial, Owner
from enforcer.core.ebpf.net_rules import ANY_PORT, NetRule, name_ports, policy_routes
from enforcer.core.policy.match.addresses import parse_address, parse_range
from enforcer.core.policy.match.hosts import parse_pattern
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.section import Network
from tests.core.ebpf.rig import offline, outcome

PYTHON = os.path.realpath(sys.executable)
DENY_ALL = [NetRule(parse_range("::/0"), ANY_PORT, "<default>")]
PASSED = ("ENETUNREACH", "EADDRNOTAVAIL", "EHOSTUNREACH")


def network(allowed=(), denied=(), cidrs=()):
    return Network(*(tuple(map(parse_pattern, each)) for each in (allowed, denied, ())), tuple(map(parse_range, cidrs)))


def dial(host, port, kind=socket.SOCK_STREAM, send=False):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as client:
        result = outcome(client.sendto, b"x", (host, port)) if send else outcome(client.connect, (host, port))
    return "passed" if result in PASSED else result


def dial_all(run, *targets):
    return offline(run, lambda: [dial(*target) for target in targets]).finish()


@pytest.mark.parametrize("host", ["192.0.2.7", "2001:db8::7", "::ffff:192.0.2.7"])
@pytest.mark.parametrize("how", [(socket.SOCK_STREAM,), (socket.SOCK_DGRAM,), (socket.SOCK_DGRAM, True)])
def test_a_denied_destination_fails_at_once_and_is_reported(run, host, how):
    assert dial_all(run, (host, 443, *how)) == ["passed"]
    run.set_routes(DENY_ALL)
    assert dial_all(None, (host, 443, *how)) == ["passed"]
    child = offline(run, lambda: dial(host, 443, *how))
    assert child.finish() == "EPERM"
    op = "send" if how[1:] else "connect"
    assert run.events() == [NetworkDenial(child.pid, PYTHON, op, host.removeprefix("::ffff:"), 443, "<default>")]


def test_loopback_and_dns_pass(run):
    run.set_routes(DENY_ALL)
    results = dial_all(run, ("127.0.0.9", 80), ("::1", 80), ("::ffff:127.0.0.1", 80), ("192.0.2.7", 53))
    assert results == ["ECONNREFUSED"] * 3 + ["passed"]
    assert run.events() == []


def test_a_policy_and_its_replacement(run):
    targets = [("192.0.2.1", 80), ("192.0.2.9", 80), ("192.0.2.9", 25), ("203.0.113.5", 22), ("203.0.113.5", 23)]
    run.set_routes(policy_routes(network(["203.0.113.5:22"], ["192.0.2.9:25"], ["192.0.2.0/24"])))
    assert dial_all(run, *targets) == ["passed", "passed", "EPERM", "passed", "EPERM"]
    assert [event.rule_id for event in run.events()] == ["denied_hosts:192.0.2.9:25", "<default>"]
    run.set_routes(policy_routes(network(cidrs=["203.0.113.0/24"])))
    assert dial_all(run, *targets) == ["EPERM", "EPERM", "EPERM", "passed", "passed"]


def test_a_name_is_held_to_its_ports(run):
    policy, address = network(["git.example.com:22"]), "fd65:6e66:6f72::2"
    run.set_routes(policy_routes(policy))
    assert dial_all(run, (address, 80)) == ["passed"]
    run.set_name(address, "git.example.com", name_ports(policy, NetworkEvaluator(policy), "git.example.com"))
    sorting = (address, 65535, socket.SOCK_DGRAM)
    assert dial_all(run, (address, 22), (address, 80), sorting) == ["passed", "EPERM", "passed"]
    assert [(event.host, event.port) for event in run.events()] == [("git.example.com", 80)]
    run.set_name(address, "any.example.com", {ANY_PORT: ""})
    assert dial_all(run, (address, 80)) == ["passed"]


def denied_by(routes, host, port):
    fitting = [route for route in routes if route.span.holds(parse_address(host)) and route.port in (ANY_PORT, port)]
    return min(fitting, key=lambda route: (route.span.last - route.span.first, -route.port)).denied_by


def test_routes_never_deny_what_the_evaluate_allows():
    rng, hosts, denials = random.Random(0), ["192.0.2.1", "192.0.2.200", "203.0.113.5", "10.0.0.1"], 0
    for _ in range(300):
        allowed, denied = (
            [rng.choice([*hosts, "*"]) + rng.choice(["", ":22", ":80"]) for _ in range(rng.randint(0, 3))] for _ in "ad"
        )
        policy = network(allowed, denied, rng.sample(["192.0.2.0/25", "10.0.0.0/8", "203.0.113.5"], rng.randint(0, 2)))
        routes, evaluator = policy_routes(policy), NetworkEvaluator(policy)
        for host, port in ((host, port) for host in hosts for port in (22, 80, 443)):
            if denied_by(routes, host, port):
                denials += 1
                assert not evaluator.connect(host, port).allowed, (policy, host, port)
    assert denials > 500


def test_routes_deny_link_local_addresses_under_any_policy():
    assert denied_by(policy_routes(network(["*"], cidrs=["0.0.0.0/0"])), "169.254.1.1", 80) == "<metadata>"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_an_accepted_connection_leads_to_its_program(run, host):
    def connect():
        with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as server:
            port = server.getsockname()[1]
            with socket.create_connection((host, port)):
                return server.accept()[1][:2], (host, port)

    child = offline(run, connect)
    peer, dialled = child.finish()
    assert run.owner(peer, dialled) == Owner(child.pid, PYTHON)
    assert run.owner(peer, (host, 1)) is None


def test_drops_are_counted_and_still_denied(run):
    run.set_routes(DENY_ALL)
    assert dial_all(run, *[("192.0.2.7", 80)] * 2500) == ["EPERM"] * 2500
    assert 0 < run.dropped == 2500 - len(run.events())
    assert dial_all(run, *[("192.0.2.8", 80)] * 50) == ["EPERM"] * 50
    assert [event.host for event in run.events()] == ["192.0.2.8"] * 50


def test_twenty_runs_keep_their_own_rules(engine):
    runs = [engine.register() for _ in range(20)]
    try:
        for number, each in enumerate(runs):
            each.set_routes([*DENY_ALL, NetRule(parse_range("192.0.2.0/24"), 1000 + number, "")])
        children = [offline(each, lambda: [dial("192.0.2.7", 1000 + port) for port in range(20)]) for each in runs]
        for number, (each, child) in enumerate(zip(runs, children, strict=True)):
            assert child.finish() == ["passed" if port == number else "EPERM" for port in range(20)]
            assert [event.pid for event in each.events()] == [child.pid] * 19
    finally:
        for each in runs:
            each.close()
