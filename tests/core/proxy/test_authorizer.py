"""What a name resolves to is evaluated before it is dialled. Both steps are stubbed, so nothing is sent anywhere."""

import asyncio

import pytest

from enforcer.core.policy.match.hosts import parse_pattern
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.section import Network
from enforcer.core.proxy.access.authorizer import Authorizer
from enforcer.core.proxy.access.connection_state import ConnectionDeniedError
from enforcer.core.proxy.bridges import Bridges
from enforcer.core.proxy.upstream import lookups, tcp
from enforcer.core.proxy.upstream.connector import DialOptions

NAME, PUBLIC = "a.corp.example", "203.0.113.10"
PRIVATE = ("10.1.2.3", "192.168.0.1", "127.0.0.1", "0.0.0.0", "::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1")
METADATA = ("169.254.169.254", "::ffff:169.254.169.254", "fd00:ec2::254", "100.100.100.200", "fe80::1%lo")


@pytest.fixture
def outcome(monkeypatch):
    """The addresses that would be dialled, or the rule that denies. ``None`` for a name that must not be resolved."""

    def outcome(resolved, **lists):
        async def resolve(name):
            assert resolved is not None
            return resolved

        async def connect(addresses, port):
            return addresses

        monkeypatch.setattr(lookups, "resolve", resolve)
        monkeypatch.setattr(tcp, "connect", connect)
        reports = []
        network = Network(**{key: tuple(map(parse_pattern, patterns)) for key, patterns in lists.items()})
        try:
            found = asyncio.run(
                Authorizer(NetworkEvaluator(network), lambda *report: reports.append(report)).dial(
                    NAME, 80, DialOptions(Bridges())
                )
            ).socket
        except ConnectionDeniedError as denied:
            found = denied.verdict.rule_id
        assert [(host, verdict.allowed) for _, host, _, verdict, _ in reports] == [(NAME, isinstance(found, list))]
        return found

    return outcome


@pytest.mark.parametrize("address", PRIVATE)
def test_a_private_address_needs_an_exact_name_or_private_hosts(outcome, address):
    assert (
        outcome([address], allowed_hosts=["*"]) == outcome([address], allowed_hosts=["*.corp.example"]) == "<private>"
    )
    assert outcome([address], allowed_hosts=[NAME]) == [address]
    assert outcome([address], allowed_hosts=["*"], private_hosts=["*.corp.example"]) == [address]


@pytest.mark.parametrize("address", METADATA)
def test_nothing_allows_a_metadata_address(outcome, address):
    assert outcome([address], allowed_hosts=[NAME, "*"], private_hosts=["*"]) == "<metadata>"


def test_only_the_permitted_part_of_a_mixed_answer_is_dialled(outcome):
    assert outcome([PRIVATE[0], PUBLIC, METADATA[0]], allowed_hosts=["*"]) == [PUBLIC]


def test_a_denied_name_is_not_resolved(outcome):
    assert outcome(None, allowed_hosts=[f"{NAME}:443"]) == "<default>"
