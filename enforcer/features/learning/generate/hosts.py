"""The hosts and ports that the recorded connections need.

- Names are never folded into a wildcard, since a sibling may be anybody's.
- A metadata address, a malformed name and a denied host are never allowed.
"""

from enforcer.core.audit.events import number, text
from enforcer.core.policy.match import hosts
from enforcer.features.learning.generate.comments import Comments
from enforcer.features.learning.log_reader import Contacted

_MAX_HOSTS = 2000
_MAX_LOCAL_PORTS = 100
_HTTPS = 443


class HostUsage:
    """The hosts and local ports that the recorded runs reached."""

    def __init__(self, left_out: Comments, blocked: Comments) -> None:
        self._left_out, self._blocked = left_out, blocked
        self._ports: dict[str, set[int]] = {}
        self._count = 0
        self.local_ports: set[int] = set()

    def add(self, contact: Contacted) -> None:
        port = int(number(contact.event, "port"))
        try:
            host = hosts.normalise(text(contact.event, "host"))
        except ValueError:
            return
        if hosts.is_metadata(host) or port > 65535 or text(contact.event, "rule_id").startswith("routes:"):
            return
        if not contact.allowed:
            self._blocked.add(f'allowed_hosts = ["{hosts.join_port(host, port)}"]')
        elif hosts.is_local(host):
            if port > 0 and len(self.local_ports) < _MAX_LOCAL_PORTS:
                self.local_ports.add(port)
        elif port not in self._ports.get(host, ()):
            if self._count < _MAX_HOSTS:
                self._count += 1
                self._ports.setdefault(host, set()).add(port)
            else:
                self._left_out.add(f"hosts beyond the first {_MAX_HOSTS:,}")

    def hosts(self) -> list[str]:
        """Return each HOST:PORT to allow.

        A name that was only looked up gets 443, since with no port it would get all.
        """
        return [
            hosts.join_port(host, port)
            for host, ports in sorted(self._ports.items())
            for port in sorted(ports - {0}) or [_HTTPS]
        ]
