"""The state of one connection: whose it is, what it has been allowed, and where its verdicts are reported."""

import socket
from collections.abc import Awaitable, Callable, Mapping

from enforcer.core.plan.network import AWAITED
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.rules import UNKNOWN, Client
from enforcer.core.policy.verdict import Verdict
from enforcer.core.proxy.access.approval import ApprovalClient
from enforcer.core.proxy.access.grants import Check, ConnectionGrants

Report = Callable[[str, str, int, Verdict, Mapping[str, object]], None]  # event, host, port, verdict, further fields
AwaitAck = Callable[[], Awaitable[None]]  # for the report just made


class ConnectionDeniedError(Exception):
    """A connection is denied, and that has been reported."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


class SharedState:
    """What all connections share. A patch replaces the evaluator."""

    def __init__(
        self,
        evaluator: NetworkEvaluator,
        report: Report,
        approval_client: ApprovalClient | None,
        await_ack: AwaitAck | None,
    ) -> None:
        self.evaluator = evaluator
        self.report = report
        self.approval_client = approval_client
        self.await_ack = await_ack


class ConnectionState:
    """Evaluates and reports on behalf of one connection's client."""

    def __init__(
        self,
        shared: SharedState,
        client: Client = UNKNOWN,
        origin: Mapping[str, object] = {},
        client_socket: socket.socket | None = None,
    ) -> None:
        """``origin`` goes into each report."""
        self._shared = shared
        self.client = client
        self.origin = origin
        self.grants = ConnectionGrants(shared.approval_client, client_socket)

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
        """Return the verdict of ``check``, after any approval that it needs."""
        program = "".join(self.client.paths[:1]) if self.evaluator.depends_on_program(host, port) else ""
        return await self.grants.resolve(topic, (host, port), check, program)

    def denied(self, host: str, port: int, verdict: Verdict) -> ConnectionDeniedError:
        self.report("net", host, port, verdict)
        return ConnectionDeniedError(verdict)

    def report(self, event: str, host: str, port: int, verdict: Verdict, details: Mapping[str, object] = {}) -> None:
        threat = dict(zip(("threat_feed", "threat_match"), self.evaluator.threat(host) or (), strict=False))
        self._shared.report(event, host, port, verdict, {**self.origin, **details, **threat})

    async def enter(self, host: str, port: int, verdict: Verdict, details: Mapping[str, object] = {}) -> None:
        """Report a connection that is about to be made, and wait until it is in the log."""
        await_ack = self._shared.await_ack
        self.report("net", host, port, verdict, {**details, AWAITED: True} if await_ack else details)
        if await_ack:
            await await_ack()
