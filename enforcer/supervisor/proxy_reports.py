"""Log what the proxy reports, and answer what it asks."""

import contextlib
from typing import TYPE_CHECKING, Any

from enforcer.audit.writer import AuditLog
from enforcer.linux.channel import Channel
from enforcer.plan.network import ANSWER, ASK_CLIENT, ASK_NAME, ASK_TELL, HTTP, REDIRECT_FAILED, UPSTREAM_REFUSED
from enforcer.policy.hosts import join_port
from enforcer.policy.network import Network
from enforcer.policy.network_judge import NetworkJudge
from enforcer.policy.verdict import Verdict

if TYPE_CHECKING:
    from enforcer.supervisor.clients import Clients
    from enforcer.supervisor.notices import Notices

_MAX_WARNINGS = 100


class ProxyReports:
    def __init__(
        self,
        network: Network,
        log: AuditLog,
        answers: Channel,
        clients: "Clients | None",
        kernel: Any,
        notices: "Notices | None" = None,
    ) -> None:
        self._notices = notices
        self._network = network
        self._judge = NetworkJudge(network)
        self._log = log
        self._answers = answers
        self._clients = clients
        self._kernel = kernel
        self._warned: set[str] = set()

    def take(self, kind: str, *body: Any) -> None:
        if kind == ASK_NAME:
            self._name(*body)
            self._answer(None)
        elif kind == ASK_CLIENT:
            self._answer(self._client(*body))
        elif kind == ASK_TELL:
            self._tell(*body)
        else:
            self._record(kind, *body)

    def _answer(self, answer: object) -> None:
        with contextlib.suppress(ConnectionError):  # its death shows on the link
            self._answers.send(ANSWER, answer)

    def _tell(self, socket: list[Any], host: str, verdict: list[str]) -> None:
        if self._notices is None:
            self._answer(None)
            return
        host, *words = map(self._log.redactor.text, (host, *verdict))
        self._notices.teller.denied_socket(socket, host, Verdict(*words), lambda: self._answer(None))

    def _name(self, name: str, addresses: list[str]) -> None:
        from enforcer.ebpf.routes import name_ports

        ports = name_ports(self._network, self._judge, name)
        for address in addresses:
            self._kernel.set_name(address, name, ports)

    def _client(self, peer: tuple[str, int], dialled: tuple[str, int]) -> tuple[object, ...]:
        return tuple(self._clients.find(peer, dialled)) if self._clients else ()

    def _record(self, event: str, host: str, port: int, verdict: list[str], details: dict[str, Any]) -> None:
        clean = self._log.redactor.text
        ends, warning = details.pop("ends", None), details.pop("warning", "")
        if ends and self._kernel and (owner := self._kernel.owner(*ends)):
            details |= {"pid": owner.pid, "exe": owner.program}
        details = {"host": host} | ({} if event == "dns" else {"port": port}) | details
        fields = {key: clean(value) if isinstance(value, str) else value for key, value in details.items()}
        if event in (REDIRECT_FAILED, UPSTREAM_REFUSED):
            self._log.event(event, fields)
        elif event == HTTP:
            subject = f"{fields['method']} {fields['route']}:{fields['path']}" if fields["method"] else "a request"
            self._log.verdict(event, Verdict(*map(clean, verdict)), subject, fields)
        else:
            subject = f"{'look up' if event == 'dns' else 'connect'} {join_port(fields['host'], port)}"
            self._log.verdict(event, Verdict(*map(clean, verdict)), subject, fields)
        topic = event if event == UPSTREAM_REFUSED else warning  # a wrong password fails for every host
        if warning and topic not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(topic)
            self._log.tell([clean(warning)])
