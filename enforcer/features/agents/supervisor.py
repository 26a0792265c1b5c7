"""The agents of one run, from before the launch until after the exit."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence

from enforcer.core.base import paths
from enforcer.core.base.errors import EnforcerError, RefusedError
from enforcer.core.linux import process
from enforcer.core.plan.build import Plan
from enforcer.core.plan.network import HTTP_PROXY
from enforcer.core.policy.files.rules import HIDE, PROTECT
from enforcer.core.policy.load.selection import agent_of, agents_in, shares_login
from enforcer.core.sandbox.account import acting_as
from enforcer.core.sandbox.command import Command
from enforcer.core.sandbox.run_context import HOMELESS_CACHE, Site
from enforcer.features.agents.agent import Agent, Routed, Start, find_agent
from enforcer.features.agents.login_sync import Lending
from enforcer.features.agents.settings_sync import Furnishing, originals
from enforcer.features.agents.state import Ledger
from enforcer.features.guidance.guide import guide

Tell = Callable[[Iterable[str]], None]

_PATIENCE_SECONDS = 5
_ERRAND_SECONDS = 20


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
                own = agent.own_sandbox(Start(_arguments(name, command.argv), command.environment, command.cwd))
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
        self._errand = 0  # the pid of a child that is reconciling

    def prepare(self, plan: Plan) -> None:
        def is_hidden(path: str) -> bool:
            real = paths.resolve(path)
            return bool(plan.rules.cover(HIDE, real, directory=False) or plan.rules.limits[HIDE].match(real))

        try:
            with self._turn():
                alone = self._ledger.arrive()
                first, self._seen = self._seen is None, ()
                self._lending.begin(shares_login(plan.policy.sources), alone)
                furnishing = Furnishing(self._agent, self._ledger, is_hidden)
                furnishing.share()
                furnishing.instruct(guide(plan.policy))
                self._tell(list(furnishing.configure(_routes(plan), self._lending.exists())))
                if first:
                    self._tell(list(self._explain(plan)))
        except (OSError, RecursionError) as error:
            remedy = f"if a run has spoilt {self._agent.folder}, remove it"
            raise EnforcerError(f"cannot prepare {self._agent.name}'s folder: {error}; {remedy}") from None

    def _explain(self, plan: Plan) -> Iterator[str]:
        agent, workspace = self._agent, self._agent.site.context.workspace
        if self._lending.will_expire() and not any(api.key for api in agent.apis(logged_in=True)):
            yield (
                f"{agent.name}'s login is lent without its refresh token. If it expires, log in inside, or use "
                f"{agent.name} outside once; with --profile shared-login, runs renew it"
            )
        for path in originals(agent):
            real = paths.resolve(path)
            here = paths.within(real, workspace) or paths.within(workspace, real)
            if here and os.path.exists(real) and plan.rules.limits[PROTECT].match(real):
                yield f"{real} is read-only, as {agent.name} obeys it outside too (--unprotect lifts that)"

    def watch(self) -> None:
        """A renewal kills the old token everywhere. A child does the work, since the run chooses what is parsed."""
        if self._collect(os.WNOHANG) and (stamps := self._lending.stamps()) != self._seen:
            with contextlib.suppress(OSError):
                self._errand, self._seen = self._fork(), stamps

    def _fork(self) -> int:
        if child := os.fork():
            return child
        try:
            os.setsid()  # or Ctrl-Z could suspend it in its turn
            process.close_all_except([2])
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_ERRAND_SECONDS)
            with self._complaining(), self._turn():
                self._lending.reconcile(running=True)
                os._exit(0)
        finally:
            os._exit(1)

    def _collect(self, options: int) -> bool:
        """Is there no child at work?"""
        with contextlib.suppress(ChildProcessError):
            if self._errand:
                pid, status = os.waitpid(self._errand, options)
                if not pid:
                    return False
                if status:
                    self._seen, self._complained = (), True
        self._errand = 0
        return True

    def end(self) -> None:
        if self._seen is not None:
            self._collect(0)
            with self._complaining(), self._turn():
                self._lending.reconcile(running=True)
                if self._ledger.leave():
                    self._lending.take_back()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with acting_as(self._agent.site.account), self._ledger.turn(_PATIENCE_SECONDS):
            yield

    @contextlib.contextmanager
    def _complaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RecursionError) as error:
            if not self._complained:
                self._tell([f"cannot keep {self._agent.name}'s login in step, so it may ask for a new one: {error}"])
            self._complained = True


def _arguments(name: str, argv: Sequence[str]) -> Sequence[str]:
    """Those after the agent's name, which may follow a wrapper's."""
    return next((argv[index + 1 :] for index, word in enumerate(argv) if agent_of(word) == name), ())


def _routes(plan: Plan) -> dict[str, Routed]:
    port = plan.egress.proxy_port or dict(plan.egress.listeners).get(HTTP_PROXY, 0)
    return {
        route.name: Routed(route, port, plan.survey.fakes.get(route.credential_env, ""))
        for route in (plan.policy.network.routes if plan.policy.network else ())
    }
