"""Judge what the sandbox asks for, report each verdict, and dial what is allowed."""

import socket
from collections.abc import Callable, Iterable

from enforcer.policy import hosts
from enforcer.policy.addresses import parse_address
from enforcer.policy.network_judge import NetworkJudge
from enforcer.policy.verdict import DENY, Verdict
from enforcer.proxy import dial
from enforcer.proxy.dns import NameTable
from enforcer.text import printable, shorten

Report = Callable[[str, str, int, Verdict], None]  # event, host, port, verdict


class DeniedError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


class Warden:
    def __init__(self, judge: NetworkJudge, report: Report) -> None:
        self.names = NameTable()
        self._judge = judge
        self._report = report

    def permits_lookup(self, name: str) -> bool:
        try:
            name = hosts.normalise(name)
            verdict = self._judge.connect(name, None)
        except ValueError as error:
            verdict = _malformed(error)
        self._report("dns", _loggable(name), 0, verdict)
        return verdict.allowed

    def malformed(self, host: str, port: int, error: ValueError) -> DeniedError:
        return self._denied(_loggable(host), port, _malformed(error))

    def host(self, dialled: str, port: int) -> str:
        """The normalised name or address that a client means."""
        try:
            return self.names.host(hosts.normalise(dialled))
        except ValueError as error:
            raise self.malformed(dialled, port, error) from None

    def check_claims(self, host: str, port: int, claims: Iterable[str]) -> None:
        for claim in (self.host(claim, port) for claim in claims):
            if denial := self._judge.claimed(host, port, claim):
                reason = f"a connection to {host} asked for {claim}, and {denial.reason}"
                raise self._denied(claim, port, denial._replace(reason=reason))

    async def dial(self, host: str, port: int, claims: Iterable[str] = ()) -> socket.socket:
        """Resolve once, check what came back, and connect to exactly that. A denied name is never resolved."""
        verdict = self._judge.connect(host, port)
        if not verdict.allowed:
            raise self._denied(host, port, verdict)
        self.check_claims(host, port, claims)
        try:
            addresses = await self._addresses(host, port)
        except OSError:
            self._report("net", host, port, verdict)
            raise
        self._report("net", host, port, verdict)
        return await dial.connect(addresses, port)

    async def _addresses(self, host: str, port: int) -> list[str]:
        if hosts.is_local(host):
            return ["::1", "127.0.0.1"] if ":" in host else ["127.0.0.1", "::1"]
        if parse_address(host) is not None:
            return [host]
        denials = {address: self._judge.resolved(host, port, address) for address in await dial.resolve(host, port)}
        if permitted := [address for address, denial in denials.items() if denial is None]:
            return permitted
        raise self._denied(host, port, next(denial for denial in denials.values() if denial))

    def _denied(self, host: str, port: int, verdict: Verdict) -> DeniedError:
        self._report("net", host, port, verdict)
        return DeniedError(verdict)


def _malformed(error: ValueError) -> Verdict:
    return Verdict(DENY, "<malformed>", shorten(str(error), 200))


def _loggable(host: str) -> str:
    return shorten(printable(host), 255)
