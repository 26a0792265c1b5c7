"""What one connection leaves for the next never outlives its grounds. Resolving and dialling are stubbed."""

import asyncio
import socket
import time
from types import SimpleNamespace

import pytest

from enforcer.core.policy.match.addresses import parse_range
from enforcer.core.policy.match.hosts import parse_pattern
from enforcer.core.policy.network.ask_evaluator import evaluator_for
from enforcer.core.policy.network.rules import UNKNOWN, Client, NetworkRule
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.verdict import ALLOW, ASK, DENY, Verdict
from enforcer.core.proxy.access import connection_state
from enforcer.core.proxy.access.authorizer import Authorizer
from enforcer.core.proxy.access.connection_state import ConnectionDeniedError
from enforcer.core.proxy.bridges import Bridges
from enforcer.core.proxy.upstream import lookups, tcp
from enforcer.core.proxy.upstream.connector import DialOptions

NAME, FIRST, SECOND = "a.example", "203.0.113.10", "203.0.113.20"
OPEN = Network(allowed_hosts=(parse_pattern("*.example"),))


def rule(action, programs=(), cidrs=()):
    return NetworkRule("rule", action, "", programs, (), tuple(map(parse_range, cidrs)), ())


class World:
    """The resolver, the servers, the user, the log and the clock."""

    def __init__(self, runner):
        self.runner = runner
        self.answer, self.down, self.skipped = FIRST, (), 0
        self.lookups = self.questions = 0
        self.events = []
        self.meanwhile = lambda: None  # called while a report is being logged

    def start(self, network, threats=None):
        def report(event, host, port, verdict, details):
            self.events.append(verdict.action)

        self.authorizer = Authorizer(evaluator_for(network, threats), report, None, None, self, self.logged)

    async def resolve(self, name):
        self.lookups += 1
        await asyncio.sleep(0)
        if not self.answer:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [self.answer]

    async def connect(self, addresses, port):
        self.events.append("dialled")
        if addresses[0] in self.down:
            raise ConnectionRefusedError
        return addresses[0]

    async def ask(self, *question):
        self.questions += 1
        return Verdict(ALLOW, "user", "")

    async def logged(self):
        self.meanwhile()
        self.events.append("logged")

    async def dialling(self, client=UNKNOWN, claims=()):
        self.latest = self.authorizer.for_connection(client, {})
        try:
            return (await self.latest.dial(NAME, 443, DialOptions(Bridges()), claims)).socket
        except ConnectionDeniedError as denied:
            return denied.verdict.rule_id
        except OSError as error:
            return type(error)

    def dial(self, *arguments, **options):
        """The address reached, the rule that denies, or the type of the error."""
        return self.runner.run(self.dialling(*arguments, **options))


@pytest.fixture
def world(monkeypatch):
    with asyncio.Runner() as runner:
        world, began = World(runner), time.monotonic()
        monkeypatch.setattr(lookups, "resolve", world.resolve)
        monkeypatch.setattr(tcp, "connect", world.connect)
        for module in (lookups, connection_state):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: began + world.skipped))
        world.start(OPEN)
        yield world


def test_connections_share_a_lookup_and_each_is_logged_before_it_is_dialled(world):
    assert [world.dial() for _ in range(3)] == [FIRST] * 3
    assert world.lookups == 1 and world.events == [ALLOW, "logged", "dialled"] * 3


def test_a_lookup_survives_the_connection_that_began_it(world):
    async def scenario():
        first, second = (asyncio.create_task(world.dialling()) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert world.runner.run(scenario()) == FIRST and world.lookups == 1


@pytest.mark.parametrize(("answer", "outcome"), [(SECOND, SECOND), ("10.0.0.1", "<private>")])
def test_a_busy_name_is_resolved_and_checked_again_within_six_seconds(world, answer, outcome):
    assert world.dial() == FIRST
    world.answer = answer
    for tenths in range(62):
        world.skipped = tenths / 10
        reached = world.dial()
    assert reached == outcome and world.lookups == 2


def test_a_failure_is_not_kept(world):
    world.answer = None
    assert world.dial() is socket.gaierror
    world.answer = FIRST
    assert world.dial() == FIRST
    world.answer, world.down = SECOND, [FIRST]
    assert [world.dial(), world.dial()] == [ConnectionRefusedError, SECOND]


@pytest.mark.parametrize(
    "patched",
    [OPEN._replace(denied_hosts=(parse_pattern(NAME),)), OPEN._replace(rules=(rule(DENY, cidrs=[FIRST]),))],
    ids=["name", "address"],
)
@pytest.mark.parametrize("earlier", [0, 1], ids=["first", "later"])
def test_a_patch_revokes_a_connection_being_made_and_denies_the_next(world, patched, earlier):
    assert all(world.dial() == FIRST and not world.latest.revoked() for _ in range(earlier))
    world.meanwhile = lambda: world.authorizer.apply_patch(patched)
    assert world.dial() == FIRST and world.latest.revoked()
    assert world.dial() != FIRST and world.events[-1] == DENY


def test_a_new_threat_list_applies_at_once(world):
    listed = {}
    world.start(OPEN._replace(feeds=SimpleNamespace(denies=True)), listed.get)
    assert world.dial() == FIRST
    listed[NAME] = ("feed", NAME)
    world.authorizer.forget_verdicts()
    assert world.dial() == "threat_feeds:feed"


@pytest.mark.parametrize("cidrs", [[], [FIRST]], ids=["name", "address"])
def test_one_program_opens_nothing_for_another(world, cidrs):
    world.start(OPEN._replace(rules=(rule(DENY, ("curl",), cidrs),)))
    git, curl = (Client(1, (f"/usr/bin/{name}",), (name,), (name,)) for name in ("git", "curl"))
    assert [world.dial(git), world.dial(curl), world.dial()] == [FIRST, "rule", "rule"]


@pytest.mark.parametrize("cidrs", [[], [FIRST]], ids=["name", "address"])
def test_an_approval_is_not_kept(world, cidrs):
    world.start(OPEN._replace(rules=(rule(ASK, cidrs=cidrs),)))
    assert [world.dial(), world.dial()] == [FIRST] * 2 and world.questions == 2


def test_each_connection_answers_for_the_names_that_it_claims(world):
    assert [world.dial(claims=[NAME]), world.dial(claims=["b.test"])] == [FIRST, "<default>"]
