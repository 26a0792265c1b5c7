"""How the sandbox's connections are steered, and how strongly each network rule holds."""

from typing import NamedTuple

from enforcer.plan.host import NFTABLES, SECCOMP_NOTIFY, USERNS, Host
from enforcer.plan.strength import ADVISORY, BROKER, KERNEL, OFF, Entry
from enforcer.plan.survey import Survey
from enforcer.policy.hosts import HostSet, is_local
from enforcer.policy.network import Network

# Inside the sandbox's own network. It cannot bind ports this low, so its servers never collide with ours.
DNS_PORT = 53
TRANSPARENT_PORT = 900
PROXY_PORT = 901
MAX_LOCAL_PORTS = 100

# DNS answers come from these ranges. The first address of each is the sandbox's own: without one that is not
# loopback, resolvers take the machine to be offline.
SYNTHETIC_IPV4 = "198.18.0.0/15"
SYNTHETIC_IPV6 = "fd65:6e66:6f72::/111"
OWN_IPV4 = "198.18.0.1"
OWN_IPV6 = "fd65:6e66:6f72::1"

DNS_UDP, DNS_TCP, TRANSPARENT, HTTP_PROXY, LOCAL = "dns-udp", "dns-tcp", "transparent", "http-proxy", "local"
HANDOFF = "handoff"  # the broker's channel, down which it passes connections that it has made
PROXY_ROLES = (DNS_UDP, DNS_TCP, TRANSPARENT, HTTP_PROXY, LOCAL, HANDOFF)


class Egress(NamedTuple):
    isolated: bool = False  # in a network namespace of its own
    steered: bool = False  # nftables brings every connection to the proxy
    listeners: tuple[tuple[str, int], ...] = ()  # the proxy's: role and port, 0 for any
    variables: tuple[tuple[str, str], ...] = ()  # for the command, beside the proxy variables
    proxy_port: int = 0  # with no listeners: the port at which the broker pretends that the proxy listens

    @property
    def pinned(self) -> bool:
        return self.isolated or bool(self.proxy_port)


def plan_egress(network: Network | None, host: Host, survey: Survey) -> Egress:
    if network is None:
        return Egress()
    if not (network.kernel_pin or network.block):
        return Egress(listeners=((HTTP_PROXY, network.proxy_port),))
    if not host.has(USERNS):
        return Egress(proxy_port=network.proxy_port or PROXY_PORT) if host.has(SECCOMP_NOTIFY) else Egress()
    listeners = [(HTTP_PROXY, network.proxy_port or PROXY_PORT), (DNS_UDP, DNS_PORT), (DNS_TCP, DNS_PORT)]
    listeners += [(TRANSPARENT, TRANSPARENT_PORT)] * host.has(NFTABLES)
    listeners += [(LOCAL, port) for port in network.local_ports]
    return Egress(True, host.has(NFTABLES), tuple(listeners))


def name_files(egress: Egress, hostname: str) -> dict[str, str]:
    """The sandbox's own resolver files."""
    if not egress.isolated:
        return {}
    return {
        "/etc/hosts": f"127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.0.1 {hostname}\n",
        "/etc/resolv.conf": "nameserver 127.0.0.1\n",
    }


def network_problems(network: Network | None, egress: Egress) -> list[str]:
    """Reasons why no run can start."""
    if network and egress.isolated and len(network.local_ports) > MAX_LOCAL_PORTS:
        return [f"network.allowed_local_ports may list at most {MAX_LOCAL_PORTS} ports"]
    ports = [port for role, port in egress.listeners if role != DNS_UDP]
    return [
        f"port {port} is taken by the enforcer inside the sandbox; change allowed_local_ports or proxy_port"
        for port in sorted({port for port in ports if ports.count(port) > 1})
    ]


def network_entries(network: Network | None, egress: Egress, host: Host) -> list[Entry]:
    if network is None:
        return []
    if egress.proxy_port:
        pin = Entry("network", "broker", BROKER, "the broker makes every connection; UDP serves for DNS alone")
    elif not egress.listeners:
        pin = Entry("network", USERNS, OFF, f"{host.lack(USERNS)}, or else {host.lack(SECCOMP_NOTIFY)}")
    elif not egress.isolated:
        pin = Entry("network", "proxy", ADVISORY, "kernel_pin is false: a client can ignore the proxy variables")
    elif egress.steered:
        pin = Entry("network", NFTABLES, KERNEL, "TCP and DNS go to the proxy; the rest is rejected, unlogged")
    else:
        pin = Entry("network", USERNS, KERNEL, "no route out: only clients that honour proxy variables connect")
    strength = BROKER if pin.strength == KERNEL else pin.strength
    lists = {
        "allowed_hosts": network.allowed_hosts,
        "denied_hosts": network.denied_hosts,
        "private_hosts": network.private_hosts,
        "allowed_cidrs": [span.text for span in network.allowed_cidrs],
        "allowed_local_ports": network.local_ports,
    }
    entries = [pin, *[pin._replace(rule="network.block", note="")] * network.block]
    entries += [Entry(f"{key}:{item}", "proxy", strength) for key, items in lists.items() for item in items]
    unbuilt = "this version has no API gateway, so it can neither inject the credential nor limit the endpoints"
    return entries + [Entry(f"routes:{name}", "proxy", OFF, unbuilt) for name in network.routes]


def network_notices(network: Network | None, egress: Egress) -> list[str]:
    if network is None or network.block:
        return []
    notices = []
    if not network.kernel_pin:
        notices.append("kernel_pin is false: only clients that honour proxy variables are filtered")
    elif egress.isolated and not egress.steered:
        notices.append("without nftables, only clients that honour proxy variables can reach allowed hosts")
    if network.user_written and not (network.allowed_hosts or network.allowed_cidrs or network.local_ports):
        notices.append('no host is allowed; allowed_hosts = ["*"] allows every public one')
    notices += [
        f"allowed host {pattern} has no effect: name a port, or use allowed_local_ports"
        for pattern in network.allowed_hosts
        if not pattern.port and is_local(pattern.host)
    ]
    allowed = HostSet(network.allowed_hosts)
    return notices + [
        f"private host {pattern} has no effect until allowed_hosts covers it too"
        for pattern in network.private_hosts
        if not allowed.match(pattern.host, None, any_port=True)
    ]
