"""Judge what the sandbox asks for, report each verdict, and dial what is allowed."""

import copy
import socket
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from enforcer.plan.network import HTTP, REDIRECT_FAILED, UPSTREAM_REFUSED
from enforcer.policy import hosts
from enforcer.policy.addresses import parse_address
from enforcer.policy.network import Network
from enforcer.policy.network_asks import judge_for
from enforcer.policy.network_judge import NetworkJudge
from enforcer.policy.network_rules import UNKNOWN, Client
from enforcer.policy.redirects import SILENT, WARN, Leg, Redirects
from enforcer.policy.verdict import ALLOW, ASK, DENY, Verdict
from enforcer.proxy.asking import Asking
from enforcer.proxy.callers import Inquiry
from enforcer.proxy.dial import Glimpses
from enforcer.proxy.dns import NameTable
from enforcer.proxy.permits import Check, Permits
from enforcer.proxy.router import Opened, Router, Wish, addresses_of
from enforcer.text import printable, shorten

if TYPE_CHECKING:
    from enforcer.policy.routes import Route

Report = Callable[[str, str, int, Verdict, Mapping[str, object]], None]  # event, host, port, verdict, further fields


class DeniedError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


class Warden:
    def __init__(
        self,
        judge: NetworkJudge,
        report: Report,
        names: NameTable | None = None,
        router: Router | None = None,
        asking: Asking | None = None,
    ) -> None:
        self.network = judge.network
        self.names = names or NameTable(self.network.redirects)
        self.router = router or Router(self.network)
        self._redirects = self.network.redirects or Redirects()
        self._in_force = [judge]  # shared with the warden of every connection, as is the next
        self._upstreams: dict[tuple[str, int], list[str]] = {}  # the addresses that the gateway's pools may hold
        self._asking = asking
        self._permits = Permits(asking, None)
        self._send = report
        self._client = UNKNOWN
        self._origin: Mapping[str, object] = {}
        self._inquiry: Inquiry | None = None
        self._glimpses = Glimpses()

    @property
    def _judge(self) -> NetworkJudge:
        return self._in_force[0]

    def amend(self, network: Network) -> None:
        self._in_force[0] = judge_for(network, self._judge.threat)

    def serving(
        self,
        client: Client,
        origin: Mapping[str, object],
        inquiry: Inquiry | None = None,
        line: socket.socket | None = None,
    ) -> "Warden":
        """The warden of one connection. ``origin`` goes into each of its reports."""
        warden = copy.copy(self)
        warden._client, warden._origin, warden._inquiry = client, origin, inquiry
        warden._permits = Permits(self._asking, line)
        return warden

    def lacks_program(self) -> bool:
        """Whether a verdict that it has had now depends on a program that nobody has looked for."""
        return not self._client.paths and any(self._judge.depends_on_program(*each) for each in self._permits.targets())

    async def meet(self, client: Client, origin: Mapping[str, object], inquiry: Inquiry | None) -> None:
        self._client, self._origin = await inquiry() if inquiry else (client, origin)

    def revoked(self) -> bool:
        """Whether the policy in force would refuse what the connection is doing. If so, that is reported."""
        for (host, port), verdict in self._permits.objections():
            self._report("net", host, port, verdict, {"closed": True})
            return True
        return False

    @property
    def at_gateway(self) -> bool:
        return self._permits.at_gateway

    async def _settled(self, topic: object, host: str, port: int, check: Check) -> Verdict | None:
        program = "".join(self._client.paths[:1]) * self._judge.depends_on_program(host, port)
        return await self._permits.settle(topic, (host, port), check, program)

    async def identify(self, dialled: Iterable[str], port: int) -> None:
        """Learn the connection's program, if the verdict on any of these hosts could depend on it."""
        if self._inquiry is None:
            return
        meant = (
            name for each in dialled for host in [self.host(each, port)] for name in (host, *self.names.sharing(host))
        )
        if any(self._judge.depends_on_program(name, port) for name in meant):
            self._client, self._origin = await self._inquiry()
            self._inquiry = None

    def permits_lookup(self, name: str) -> bool:
        details: dict[str, object] = {}
        try:
            name = hosts.normalise(name)
            verdict = self._judge.connect(name, None)
            if verdict.action == ASK:  # the address is synthetic, so nothing leaves the machine yet
                verdict = Verdict(ALLOW, verdict.rule_id, "a connection to it will need approval")
            if verdict.allowed and (redirect := self._redirects.lookup(name)):
                details = _redirect_fields(name, Leg(redirect.host, 0, redirect))
        except ValueError as error:
            verdict = _malformed(error)
        self._report("dns", _loggable(name), 0, verdict, details)
        return verdict.allowed

    def malformed(self, host: str, port: int, error: ValueError) -> DeniedError:
        return self.denied(_loggable(host), port, _malformed(error))

    def over_limit(self, event: str, key: str, excess: str) -> None:
        self._report(event, "", 0, Verdict(DENY, f"network.{key}", excess, f"raise network.{key}"))

    def host(self, dialled: str, port: int) -> str:
        """The normalised name or address that a client means."""
        try:
            return self.names.host(hosts.normalise(dialled))
        except ValueError as error:
            raise self.malformed(dialled, port, error) from None

    def meanings(self, dialled: str, port: int) -> list[str]:
        """What an address may stand for, the likeliest first. A DNS redirect gives one address to many names."""
        host = self.host(dialled, port)
        names = self.names.sharing(host)
        return [name for name in names if self._allows(name, port)] or (
            [host] if self._allows(host, port) else names[:1] or [host]
        )

    def check_claims(self, host: str, port: int, claims: Iterable[str]) -> None:
        for claim in (self.host(claim, port) for claim in claims):
            if denial := self._judge.claimed(host, port, claim, self._client):
                reason = f"a connection to {host} asked for {claim}, and {denial.reason}"
                raise self.denied(claim, port, denial._replace(reason=reason))
            self._permits.note("claim", (claim, port), partial(self._claimed, host, port, claim))
            if claim != host and self._judge.threat(claim):  # the feeds only audit
                self._report("net", claim, port, self._judge.connect(host, port, self._client)._replace(action=ALLOW))

    def _claimed(self, host: str, port: int, claim: str) -> Verdict | None:
        return self._judge.claimed(host, port, claim, self._client)

    def ends_tls(self, host: str, port: int) -> bool:
        return self.network.ends_tls and bool(self._redirects.legs(host, port)[0].sni) and self._allows(host, port)

    async def dial(self, host: str, port: int, wish: Wish, claims: Iterable[str] = ()) -> Opened:
        """A denied name is never resolved, and never redirected."""
        verdict = self._judge.connect(host, port, self._client)
        if verdict.action == DENY:
            raise self.denied(host, port, verdict)
        if routes := self._judge.intercepts(host, port):
            raise self.denied(host, port, self._judge.closed(routes[0]))
        self.check_claims(host, port, claims)
        verdict = (
            await self._settled("host", host, port, lambda: self._judge.connect(host, port, self._client)) or verdict
        )
        if not verdict.allowed:
            raise self.denied(host, port, verdict)
        return await self._open(host, port, wish, verdict)

    def intercepted(self, host: str, port: int) -> "list[Route]":
        """The routes that answer in this host's place, if the connection is allowed."""
        routes = self._judge.intercepts(host, port)
        return routes if routes and self._allows(host, port) else []

    async def permit_route(self, route: "Route") -> Verdict:
        await self.identify([route.upstream.host], route.upstream.port)
        host, port = route.upstream.host, route.upstream.port
        self._permits.at_gateway = True

        def check() -> Verdict:
            held = (self._judge.resolved(host, port, each) for each in self._upstreams.get((host, port), ()))
            denial = next((each for each in held if each and each.action == DENY), None)
            return denial or self._judge.for_route(route, self._client)

        return await self._settled("route", host, port, check) or check()

    async def dial_route(self, route: "Route", wish: Wish) -> Opened:
        """The connection serves every program, so each request needs ``permit_route`` as well."""
        host, port = route.upstream.host, route.upstream.port
        verdict = self._judge.for_route(route)
        if verdict.action == DENY:
            raise self.denied(host, port, verdict)
        warden, allowed = self.serving(UNKNOWN, {}), verdict._replace(action=ALLOW)
        warden._permits.at_gateway = True
        if self._judge.for_route(route, UNKNOWN).action == ASK:  # ``permit_route`` has asked
            warden._permits.approvals[host, port] = allowed
        return await warden._open(host, port, wish, allowed)

    def report_request(self, route: "Route | None", verdict: Verdict, fields: Mapping[str, object]) -> None:
        host, port = (route.upstream.host, route.upstream.port) if route else ("", 0)
        self._report(HTTP, host, port, verdict, fields)

    async def _open(self, host: str, port: int, wish: Wish, verdict: Verdict) -> Opened:
        wish = wish._replace(refused=partial(self._refused, host, port, verdict))
        for leg in self._redirects.legs(host, port):
            if leg.redirect is None:
                return await self._original(leg, wish, verdict)
            self._report("net", host, port, verdict, _redirect_fields(host, leg))
            try:
                return await self.router.open(leg, wish)
            except OSError as error:
                failure = OSError(
                    error.errno, f"its redirect {leg.redirect.name} failed: {error.strerror or 'timed out'}"
                )
                if fields := _redirect_fields(host, leg, str(failure.strerror)):
                    self._report(REDIRECT_FAILED, host, port, verdict, fields)
        raise failure

    async def _original(self, leg: Leg, wish: Wish, verdict: Verdict) -> Opened:
        """Resolve once, check what came back, and connect to exactly that. A company proxy resolves for itself."""
        addresses = None
        try:
            if self.router.company_proxy(leg, wish):
                await self._check_from_afar(leg.host, leg.port)
            else:
                addresses = await self._addresses(leg.host, leg.port)
        except OSError:
            self._report("net", leg.host, leg.port, verdict)
            raise
        self._report("net", leg.host, leg.port, verdict)
        return await self.router.open(leg, wish, addresses)

    async def _check_from_afar(self, host: str, port: int) -> None:
        """The company proxy may choose any of a name's addresses, so one that is denied denies the name."""
        rules = self._judge.network.rules
        if parse_address(host) is None and any(rule.lists_addresses and rule.action != ALLOW for rule in rules):
            await self._permit_addresses(host, port, await self._glimpses.addresses(host))

    async def _permit_addresses(self, host: str, port: int, addresses: Iterable[str]) -> None:
        for address in addresses:
            verdict = await self._settled(address, host, port, partial(self._resolved, host, port, address))
            if verdict and not verdict.allowed:
                raise self.denied(host, port, verdict)

    def _resolved(self, host: str, port: int, address: str) -> Verdict | None:
        return self._judge.resolved(host, port, address, self._client)

    def _refused(self, host: str, port: int, verdict: Verdict, error: str) -> None:
        warning = f"{hosts.join_port(host, port)}: {error}; a host in network.upstream_no_proxy is reached directly"
        self._report(UPSTREAM_REFUSED, host, port, verdict, {"error": error, "warning": warning})

    async def _addresses(self, host: str, port: int) -> list[str]:
        if hosts.is_local(host):
            return await addresses_of("::1" if ":" in host else "127.0.0.1", port)
        if parse_address(host) is not None:
            return [host]
        found = await addresses_of(host, port)
        denials = {address: self._resolved(host, port, address) for address in found}
        permitted = [address for address, denial in denials.items() if denial is None]
        permitted = permitted or [address for address, denial in denials.items() if denial and denial.action == ASK]
        if not permitted:
            raise self.denied(host, port, next(denial for denial in denials.values() if denial))
        await self._permit_addresses(host, port, permitted)
        if self._permits.at_gateway:
            self._upstreams[host, port] = permitted
        return permitted

    def _allows(self, host: str, port: int) -> bool:
        """Or may, if the user says so."""
        return self._judge.connect(host, port, self._client).action != DENY

    def denied(self, host: str, port: int, verdict: Verdict) -> DeniedError:
        self._report("net", host, port, verdict)
        return DeniedError(verdict)

    def _report(self, event: str, host: str, port: int, verdict: Verdict, details: Mapping[str, object] = {}) -> None:
        threat = dict(zip(("threat_feed", "threat_match"), self._judge.threat(host) or (), strict=False))
        self._send(event, host, port, verdict, {**self._origin, **details, **threat})


def _redirect_fields(host: str, leg: Leg, error: str = "") -> dict[str, object]:
    redirect, target = leg.redirect, hosts.join_port(leg.host, leg.port)
    if redirect is None or redirect.visibility == SILENT:
        return {}
    warning = f"{host}: {error}" if error else f"{host} is redirected to {target} [{redirect.name}]"
    warning += f": {redirect.message}" * bool(redirect.message and not error)
    fields = {"redirect": redirect.name, "redirect_to": target, "sni": redirect.sni, "message": redirect.message}
    fields |= {"error": error, "warning": warning * (redirect.visibility == WARN)}
    return {key: value for key, value in fields.items() if value}


def _malformed(error: ValueError) -> Verdict:
    return Verdict(DENY, "<malformed>", shorten(str(error), 200))


def _loggable(host: str) -> str:
    return shorten(printable(host), 255)
