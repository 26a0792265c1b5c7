"""The ``[network]`` section."""

from collections.abc import Sequence
from typing import NamedTuple

from enforcer.policy.addresses import Range, parse_range
from enforcer.policy.context import Context
from enforcer.policy.hosts import HostPattern, checked_port, is_local, parse_pattern
from enforcer.policy.table import BUILT_IN, Source, Table, last, sections

_KEYS = (
    *("allowed_hosts", "denied_hosts", "private_hosts", "allowed_cidrs", "allowed_local_ports"),
    *("block", "block_all", "kernel_pin", "proxy_port", "routes"),
)
_ROUTE_KEYS = (
    *("upstream", "credential_key", "credential_format", "env_var"),
    *("inject_mode", "inject_header", "endpoint_rules"),
)


class Network(NamedTuple):
    allowed_hosts: tuple[HostPattern, ...] = ()
    denied_hosts: tuple[HostPattern, ...] = ()
    private_hosts: tuple[HostPattern, ...] = ()
    allowed_cidrs: tuple[Range, ...] = ()
    local_ports: tuple[int, ...] = ()
    block: bool = False
    kernel_pin: bool = True
    proxy_port: int = 0  # 0: the enforcer chooses
    routes: tuple[str, ...] = ()
    user_written: bool = False  # a file or a flag has a part in it


def read_network(sources: Sequence[Source], context: Context) -> Network | None:
    """None when no source has the block, which means the host's network."""
    tables = sections(sources, "network", _KEYS)
    if not tables:
        return None
    allowed, denied, private = (
        tuple(pattern for table in tables for pattern in table.each(key, parse_pattern))
        for key in ("allowed_hosts", "denied_hosts", "private_hosts")
    )
    # Only the source that makes the block can make it a pure deny list: adding a denial must never open the rest.
    if tables[0].data.get("denied_hosts") and not any("allowed_hosts" in table.data for table in tables):
        allowed = (HostPattern("*", None),)
    ports = [port for table in tables for port in table.each("allowed_local_ports", checked_port, int)]
    ports += [pattern.port for pattern in allowed if pattern.port and is_local(pattern.host)]
    return Network(
        allowed_hosts=allowed,
        denied_hosts=denied,
        private_hosts=private,
        allowed_cidrs=tuple(span for table in tables for span in table.each("allowed_cidrs", parse_range)),
        local_ports=tuple(dict.fromkeys(ports)),
        block=last((table.value(table.spelling("block", "block_all"), bool) for table in tables), False),
        kernel_pin=last((table.value("kernel_pin", bool) for table in tables), True),
        proxy_port=last((table.number("proxy_port", 0, 65535) for table in tables), 0),
        routes=tuple(name for table in tables for name in _route_names(table)),
        user_written=any(table.source.rank != BUILT_IN for table in tables),
    )


def _route_names(table: Table) -> list[str]:
    routes = table.table("routes")
    if routes is None:
        return []
    return [name for name in routes.data if (route := routes.table(name)) and route.only(_ROUTE_KEYS)]
