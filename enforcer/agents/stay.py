"""The agents of one run, from before the launch until after the exit."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from enforcer import paths
from enforcer.agents.agent import Agent, Routed, Start, find_agent
from enforcer.agents.furnishing import Furnishing
from enforcer.agents.ledger import Ledger
from enforcer.agents.lending import Lending
from enforcer.errors import EnforcerError, RefusedError
from enforcer.guidance.guide import guide
from enforcer.plan.build import Plan
from enforcer.plan.network import HTTP_PROXY
from enforcer.policy.files import HIDE
from enforcer.policy.selection import agent_of, agents_in
from enforcer.sandbox.account import acting_as
from enforcer.sandbox.command import Command
from enforcer.sandbox.site import HOMELESS_CACHE, Site

Tell = Callable[[Iterable[str]], None]

_PATIENCE_SECONDS = 5


class Stays:
    watch_seconds = 0.5  # between looks at a login

    def __init__(self, site: Site, tell: Tell) -> None:
        self._site = site
        self._tell = tell
        self._stays: dict[str, _Stay] = {}

    def prepare(self, plan: Plan, command: Command) -> None:
        """Again for each plan that is tried."""
        launched, profiles = agent_of(command.argv[0]), agents_in(plan.policy.sources)
        for name in dict.fromkeys(filter(None, (*profiles, launched))):
            agent = find_agent(name, self._site, plan.policy)
            aimed = paths.within(command.environment.get(agent.variable, ""), agent.folder)
            if name in profiles and aimed and not agent.folder.startswith(HOMELESS_CACHE):
                self._stays.setdefault(name, _Stay(agent, self._tell)).prepare(plan)
            with acting_as(self._site.account):
                own = agent.own_sandbox(Start(command.argv[1:] * (name == launched), command.environment, command.cwd))
            if own:
                message = f"{name}'s own sandbox cannot start inside this one, and {own.cause}; {own.remedy}"
                if name == launched:
                    raise RefusedError(message)
                self._tell([message])

    def watch(self) -> None:
        for stay in self._stays.values():
            stay.watch()

    def end(self) -> None:
        for stay in self._stays.values():
            stay.end()


class _Stay:
    def __init__(self, agent: Agent, tell: Tell) -> None:
        self._agent = agent
        self._tell = tell
        self._ledger = Ledger(agent)
        self._lending = Lending(agent, self._ledger)
        self._seen: object = None
        self._complained = False

    def prepare(self, plan: Plan) -> None:
        def is_hidden(path: str) -> bool:
            real = paths.resolve(path)
            return bool(plan.rules.cover(HIDE, real, directory=False) or plan.rules.limits[HIDE].match(real))

        try:
            with self._turn(_PATIENCE_SECONDS):
                self._ledger.arrive()
                self._seen = ()
                self._lending.reconcile(running=False)
                furnishing = Furnishing(self._agent, self._ledger, is_hidden)
                furnishing.share()
                furnishing.instruct(guide(plan.policy))
                self._tell(list(furnishing.configure(_routes(plan), self._lending.exists())))
        except (OSError, RecursionError) as error:
            remedy = f"if a run has spoilt {self._agent.folder}, remove it"
            raise EnforcerError(f"cannot prepare {self._agent.name}'s folder: {error}; {remedy}") from None

    def watch(self) -> None:
        """A token that is renewed here is dead everywhere else, and the other way round."""
        if (stamps := self._lending.stamps()) != self._seen:
            with self._complaining(), contextlib.suppress(BlockingIOError), self._turn(0):
                self._seen = stamps
                self._lending.reconcile(running=True)

    def end(self) -> None:
        if self._seen is not None:
            with self._complaining(), self._turn(_PATIENCE_SECONDS):
                self._lending.reconcile(running=True)
                if self._ledger.leave():
                    self._lending.take_back()

    @contextlib.contextmanager
    def _turn(self, patience: float) -> Iterator[None]:
        with acting_as(self._agent.site.account), self._ledger.turn(patience):
            yield

    @contextlib.contextmanager
    def _complaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RecursionError) as error:
            if not self._complained:
                self._tell([f"cannot keep {self._agent.name}'s login in step, so it may ask for a new one: {error}"])
            self._complained = True


def _routes(plan: Plan) -> dict[str, Routed]:
    port = plan.egress.proxy_port or dict(plan.egress.listeners).get(HTTP_PROXY, 0)
    return {
        route.name: Routed(route, port, plan.survey.fakes.get(route.credential_env, ""))
        for route in (plan.policy.network.routes if plan.policy.network else ())
    }
