"""Hold a connection until the supervisor has an answer about it.

Invariants: a held connection goes on only if it is approved or a new policy allows it. A refusal that has arrived
stands even then. When too many connections wait, the next is denied.
"""

import asyncio
import itertools
import select
import socket
from collections.abc import Callable

from enforcer.core.plan.network import ASK_APPROVAL, DECIDED, WITHDRAW
from enforcer.core.policy.verdict import ASK, DENY, Verdict
from enforcer.core.proxy.supervisor_link import CLIENT, SupervisorLink

_MAX_WAITING = 128  # so that the answers always fit in the channel
_TICK_SECONDS = 0.1
_FLOODED = Verdict(DENY, "<approvals>", f"{_MAX_WAITING} connections are waiting for approval already")


class ApprovalClient:
    """Sends approval requests to the supervisor, and waits for the answers."""

    def __init__(self, link: SupervisorLink) -> None:
        self._link = link
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Verdict]] = {}
        link.handlers[DECIDED] = self._on_answer

    async def ask(
        self, client: socket.socket | None, host: str, port: int, program: str, evaluate: Callable[[], Verdict]
    ) -> Verdict:
        """Wait for an approval or a change of policy, and return the verdict.

        ``evaluate`` gives the policy's verdict, which may change meanwhile. A client that hangs up raises an OSError.
        """
        if len(self._waiting) >= _MAX_WAITING:
            return _FLOODED
        number, verdict = next(self._numbers), evaluate()
        answer = self._waiting[number] = asyncio.Future[Verdict]()
        self._link.send(ASK_APPROVAL, number, host, port, verdict, program, CLIENT.get() if client else ())
        try:
            while verdict.action == ASK:
                await asyncio.wait([answer], timeout=_TICK_SECONDS)
                if client and _has_hung_up(client):
                    raise ConnectionAbortedError
                verdict = evaluate()
                if answer.done() and (verdict.action == ASK or not answer.result().allowed):
                    return answer.result()
            return verdict
        finally:
            del self._waiting[number]
            if not answer.done():
                self._link.send(WITHDRAW, number, verdict.action != ASK)

    def _on_answer(self, body: tuple[int, tuple[str, ...]], fds: list[int]) -> None:
        if (answer := self._waiting.get(body[0])) and not answer.done():
            answer.set_result(Verdict(*body[1]))


def _has_hung_up(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))
