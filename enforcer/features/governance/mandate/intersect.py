"""The policy that passes both a run's own and the mandate."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from enforcer.core.policy.audit import TCP, UDP, Sink
from enforcer.core.policy.context import Context
from enforcer.core.policy.environment import Environment
from enforcer.core.policy.environment_intersect import check_delivery, intersect_environment
from enforcer.core.policy.exec.intersect import mandated_rules
from enforcer.core.policy.files.intersect import intersect_files
from enforcer.core.policy.limits import Limits
from enforcer.core.policy.load.table import BUILT_IN
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.model import Policy
from enforcer.core.policy.network.intersect import intersect_network, is_named
from enforcer.core.policy.syscalls import BUILT_IN_DENIALS

if TYPE_CHECKING:
    from enforcer.features.gateway.dlp.section import Dlp

Bound = TypeVar("Bound", int, float)

_DLP_MODES = ("audit", "redact", "block")  # loosest first


class MandateContext(NamedTuple):
    context: Context  # the run's
    environment: Mapping[str, str]  # the caller's
    bootstrap: Sequence[tuple[Pattern, tuple[str, ...]]]  # what is granted without saying, and for which accesses


def intersect(own: Policy, mandate: Policy, around: MandateContext) -> tuple[Policy, list[str]]:
    """The policy to enforce, and notices of what was asked for in vain. Raises PolicyError if the two cannot meet."""
    files, file_notices = intersect_files(own.files, mandate.files, around.bootstrap, around.context)
    quotas = (own.files.trash_quota, mandate.files.trash_quota)
    files = files._replace(trash_quota=_lower_if_stated(*quotas, mandate, "filesystem", "trash_quota"))
    network, network_notices = intersect_network(own.network, mandate.network, around.context)
    environment, notices = intersect_environment(
        own.environment,
        _with_useful_defaults(mandate.environment, own, around.context),
        _pinned_variables(mandate),
        around.environment,
    )
    for delivery in own.deliveries:
        check_delivery(delivery, mandate.environment, files, around.context, around.environment)
    if own.network and own.network.packages:
        from enforcer.features.packages.section.intersect import check_providers

        check_providers(own.network.packages, mandate)
    if kept := sorted((BUILT_IN_DENIALS - own.denied_syscalls) & mandate.denied_syscalls):
        notices.append(f"the mandate keeps these system calls denied: {', '.join(kept)}")
    sinks = [sink for sink in own.sinks if _may_send(sink, mandate)]
    notices += [
        f"the sink {sink.name} is not used: the mandate does not name it" for sink in own.sinks if sink not in sinks
    ]
    policy = own._replace(
        rules=(*mandated_rules(mandate.rules, mandate.default_action), *own.rules),
        require_race_free=own.require_race_free or mandate.require_race_free,
        only_existing_programs=own.only_existing_programs or mandate.only_existing_programs,
        timeout_ms=_lower_if_stated(own.timeout_ms, mandate.timeout_ms, mandate, "meta", "on_supervisor_timeout_ms"),
        approval_timeout=_lower_if_stated(
            own.approval_timeout, mandate.approval_timeout, mandate, "meta", "approval_timeout"
        ),
        approval_totp=own.approval_totp or mandate.approval_totp,
        auto_checkpoints=own.auto_checkpoints or mandate.auto_checkpoints,
        files=files,
        network=network,
        denied_syscalls=own.denied_syscalls | mandate.denied_syscalls,
        environment=environment,
        limits=Limits._make(
            min(filter(None, pair), default=0) for pair in zip(own.limits, mandate.limits, strict=True)
        ),
        dlp=_dlp(own.dlp, mandate.dlp),
        sinks=tuple(dict.fromkeys((*mandate.sinks, *sinks))),
    )
    return policy, [*file_notices, *network_notices, *notices]


def _may_send(sink: Sink, mandate: Policy) -> bool:
    """Events carry the sandbox's arguments, so a sink is a way out."""
    if sink.is_the_machines or sink in mandate.sinks:
        return True
    return sink.transport in (TCP, UDP) and (
        mandate.network is None or is_named(sink.place, sink.port, mandate.network)
    )


def _with_useful_defaults(environment: Environment, own: Policy, context: Context) -> Environment:
    """The mandate's profile must not aim tools at a cache that the run's own grants may leave out."""
    cache = context.variables["SANDBOX_CACHE"]
    fixed = {name: value for name, value in environment.fixed.items() if not value.startswith(cache)}
    return environment._replace(fixed=fixed) if own.files.confined else environment


def _lower_if_stated(own: Bound, mandated: Bound, mandate: Policy, section: str, key: str) -> Bound:
    stated = any(key in source.data.get(section, {}) for source in mandate.sources)
    return min(own, mandated) if stated else own


def _pinned_variables(mandate: Policy) -> dict[str, str]:
    stated = (source.data.get("env", {}).get("set", {}) for source in mandate.sources if source.rank != BUILT_IN)
    fixed = mandate.environment.fixed
    return {name: fixed[name] for values in stated for name in values if name in fixed}


def _dlp(own: "Dlp | None", mandated: "Dlp | None") -> "Dlp | None":
    if own is None or mandated is None:
        return own or mandated
    names = {pattern.name for pattern in mandated.custom}
    added = (each for each in own.custom if each not in mandated.custom)
    return mandated._replace(
        mode=max(own.mode, mandated.mode, key=_DLP_MODES.index),
        patterns=tuple(dict.fromkeys((*mandated.patterns, *own.patterns))),
        custom=(*mandated.custom, *(each._replace(name=each.name + "_own" * (each.name in names)) for each in added)),
    )
