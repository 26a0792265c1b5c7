"""One connection's case: whose it is, what it has been allowed, and where its verdicts are reported."""

import socket
from collections.abc import Awaitable, Callable, Mapping

from enforcer.core.plan.network import AWAITED
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.rules import UNKNOWN, Client
from enforcer.core.policy.verdict import Verdict
from enforcer.core.proxy.access.approval import ApprovalClient
from enforcer.core.proxy.access.grants import Check, ConnectionGrants

Report = Callable[[str, str, int, Verdict, Mapping[str, object]], None]  # event, host, port, verdict, further fields
Receipt = Callable[[], Awaitable[None]]  # for the report just made


class ConnectionDeniedError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


class SharedState:
    """What all connections share. A patch replaces the evaluator."""

    def __init__(
        self, evaluator: NetworkEvaluator, report: Report, asking: ApprovalClient | None, receipt: Receipt | None
    ) -> None:
        self.evaluator = evaluator
        self.report = report
        self.asking = asking
        self.receipt = receipt


class ConnectionState:
    def __init__(
        self,
        shared: SharedState,
        client: Client = UNKNOWN,
        origin: Mapping[str, object] = {},
        line: socket.socket | None = None,
    ) -> None:
        """``origin`` goes into each report."""
        self._shared = shared
        self.client = client
        self.origin = origin
        self.grants = ConnectionGrants(shared.asking, line)

    @property
    def evaluator(self) -> NetworkEvaluator:
        return self._shared.evaluator

    def connect(self, host: str, port: int) -> Verdict:
        return self.evaluator.connect(host, port, self.client)

    def resolved(self, host: str, port: int, address: str) -> Verdict | None:
        return self.evaluator.resolved(host, port, address, self.client)

    def claimed(self, host: str, port: int, claim: str) -> Verdict | None:
        return self.evaluator.claimed(host, port, claim, self.client)

    async def settled(self, topic: object, host: str, port: int, check: Check) -> Verdict | None:
        program = "".join(self.client.paths[:1]) * self.evaluator.depends_on_program(host, port)
        return await self.grants.settle(topic, (host, port), check, program)

    def denied(self, host: str, port: int, verdict: Verdict) -> ConnectionDeniedError:
        self.report("net", host, port, verdict)
        return ConnectionDeniedError(verdict)

    def report(self, event: str, host: str, port: int, verdict: Verdict, details: Mapping[str, object] = {}) -> None:
        threat = dict(zip(("threat_feed", "threat_match"), self.evaluator.threat(host) or (), strict=False))
        self._shared.report(event, host, port, verdict, {**self.origin, **details, **threat})

    async def enter(self, host: str, port: int, verdict: Verdict, details: Mapping[str, object] = {}) -> None:
        """Report a connection that is about to be made, and wait until it is in the log."""
        receipt = self._shared.receipt
        self.report("net", host, port, verdict, {**details, AWAITED: True} if receipt else details)
        if receipt:
            await receipt()
