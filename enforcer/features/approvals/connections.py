"""Put the proxy's questions about connections to the person, and send the answers back."""

from collections.abc import Callable
from typing import Any

from enforcer.core.linux import procfs
from enforcer.core.policy.match.hosts import join_port
from enforcer.core.policy.verdict import Verdict
from enforcer.core.supervisor.links.socket_owner import SocketOwners
from enforcer.features.approvals.queue import OVERTAKEN, WITHDRAWN, ApprovalQueue, ApprovalRequest


class ConnectionApprovals:
    def __init__(self, approval_queue: ApprovalQueue, init: int, reply: Callable[[int, Verdict], None]) -> None:
        self._approval_queue = approval_queue
        self._holders = SocketOwners(init)
        self._reply = reply
        self._names: dict[int, str] = {}  # by the proxy's number for the question

    def ask(self, number: int, host: str, port: int, words: list[str], program: str, socket: list[Any]) -> None:
        """``program`` is given where a rule depends on it, and then it is part of what "always" covers.

        With no ``port``, ``host`` is a package.
        """
        verdict, scope = Verdict(*words), (host, port, program)
        if known_answer := self._approval_queue.known_answer(verdict, scope):
            self._reply(number, known_answer)
            return

        def then(answer: Verdict | None) -> None:
            if answer:  # after a patch, the proxy evaluates again by itself
                self._names.pop(number, None)
                self._reply(number, answer)

        holder = self._holders.any_holder(*socket) if socket else 0
        pid, exe, argv = procfs.describe(holder) if holder else (0, "", [])
        facts = {"kind": "net", "pid": pid, "exe": program or exe, "argv": [word[:200] for word in argv[:20]]}
        subject = f"connect {join_port(host, port)}"
        facts |= {"host": host, "port": port} if port else {"kind": "package", "package": host}
        if name := self._approval_queue.put(
            ApprovalRequest(verdict, subject if port else f"install {host}", facts, scope, then)
        ):
            self._names[number] = name

    def withdraw(self, number: int, overtaken: bool) -> None:
        self._approval_queue.drop(self._names.pop(number, ""), OVERTAKEN if overtaken else WITHDRAWN)
