"""A whole policy, merged from its sources."""

from collections.abc import Sequence

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.environment import Environment, read_environment
from enforcer.core.policy.exec.rules import ACTIONS, ASKING_ACTIONS, Rule, read_rules
from enforcer.core.policy.files.rules import RESTRICTION_KEYS, Files, read_files
from enforcer.core.policy.limits import Limits, read_limits, seconds
from enforcer.core.policy.load.table import BUILT_IN, Source, Table, last, sections
from enforcer.core.policy.network.section import Network, read_network
from enforcer.core.policy.syscalls import BUILT_IN_DENIALS, read_syscalls
from enforcer.core.policy.verdict import ALLOW, DENY
from enforcer.core.startup.light import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from enforcer.core.policy.audit import Sink
    from enforcer.features.claude_hook.section import HookSandbox
    from enforcer.features.gateway.dlp.section import Dlp
    from enforcer.features.governance.status import GovernanceStatus
    from enforcer.features.learning.record.permissive import PermissiveMode
    from enforcer.features.secrets.references import SecretRef
    from enforcer.features.secrets.section import Delivery

FORMAT_VERSION = 1
APPROVAL_SECONDS = 120
LOG_BYTES = 512 << 20
_SECTIONS = (
    *("meta", "rule", "filesystem", "network", "threat_feeds", "syscalls", "env", "limits", "dlp", "secret"),
    *("sandbox", "checkpoints", "packages", "audit"),
)
_META_KEYS = (
    *("version", "extends", "default_action", "only_existing_programs"),
    *("on_policy_error", "on_supervisor_timeout_ms", "require_race_free"),
    *("approval_timeout", "approval_totp"),
)


class Policy(NamedTuple):
    sources: tuple[Source, ...]
    rules: tuple[Rule, ...]
    default_action: str
    on_error: str
    timeout_ms: int
    require_race_free: bool
    files: Files
    network: Network | None  # None: the host's network
    denied_syscalls: frozenset[str]
    environment: Environment
    limits: Limits
    approval_timeout: float = APPROVAL_SECONDS
    approval_totp: bool = False
    dlp: "Dlp | None" = None
    deliveries: "tuple[Delivery, ...]" = ()
    auto_checkpoints: bool = False
    sandboxes: "tuple[HookSandbox, ...]" = ()
    sinks: "tuple[Sink, ...]" = ()
    log_cap: int = LOG_BYTES
    only_existing_programs: bool = False
    permissive: "PermissiveMode | None" = None  # set when this is the permissive stand-in for the user's policy
    governance: "GovernanceStatus | None" = None

    @property
    def restricts_exec(self) -> bool:
        ruled = self.default_action != ALLOW or any(rule.action != ALLOW for rule in self.rules)
        return ruled or self.only_existing_programs

    @property
    def route_secrets(self) -> "list[SecretRef]":
        """With the keys of package providers, which stay outside too."""
        keys = self.network.packages.secrets if self.network and self.network.packages else []
        return [route.secret for route in self.network.routes if route.secret] + keys if self.network else []

    @property
    def secrets(self) -> "list[SecretRef]":
        return list(dict.fromkeys([*self.route_secrets, *(delivery.secret for delivery in self.deliveries)]))

    @property
    def serves_secrets(self) -> bool:
        return any(delivery.receivers for delivery in self.deliveries)


def merge(sources: Sequence[Source], context: Context) -> Policy:
    """Validate and join sources, given weakest first."""
    for source in sources:
        _check_version(Table(source, source.data))
    metas = sections(sources, "meta", _META_KEYS)
    rules = read_rules(sources, context)
    stated_default = last((meta.choice("default_action", ASKING_ACTIONS) for meta in metas), "")
    # A flag's rule or a profile's is an addition, and says nothing about other programs.
    implied_default = DENY if any(s.data.get("rule") and s.text and s.rank != BUILT_IN for s in sources) else ALLOW
    policy = Policy(
        sources=tuple(sources),
        rules=rules,
        default_action=ASKING_ACTIONS[stated_default or implied_default],
        on_error=ACTIONS[last((meta.choice("on_policy_error", ACTIONS) for meta in metas), DENY)],
        timeout_ms=last((meta.number("on_supervisor_timeout_ms", 1, 3_600_000) for meta in metas), 250),
        require_race_free=last((meta.value("require_race_free", bool) for meta in metas), False),
        files=read_files(sources, context),
        network=read_network(sources, context),
        denied_syscalls=read_syscalls(sources),
        environment=read_environment(sources, context),
        limits=read_limits(sources),
        approval_timeout=last((seconds(meta, "approval_timeout") for meta in metas), APPROVAL_SECONDS),
        approval_totp=last((meta.value("approval_totp", bool) for meta in metas), False),
        only_existing_programs=last((meta.value("only_existing_programs", bool) for meta in metas), False),
    )
    if any("dlp" in source.data for source in sources):
        from enforcer.features.gateway.dlp.section import read_dlp

        policy = policy._replace(dlp=read_dlp(sources))
    if any("checkpoints" in source.data for source in sources):
        from enforcer.features.recovery.checkpoints.section import read_auto

        policy = policy._replace(auto_checkpoints=read_auto(sources))
    if any("sandbox" in source.data for source in sources):
        from enforcer.features.claude_hook.section import read_sandboxes

        policy = policy._replace(sandboxes=read_sandboxes(sources, context))
    if any("packages" in source.data for source in sources):
        from enforcer.features.packages.section.section import with_packages

        policy = policy._replace(network=with_packages(policy.network, sources, context))
    if any("audit" in source.data for source in sources):
        from enforcer.core.policy.audit import read_log_cap, read_sinks

        policy = policy._replace(sinks=read_sinks(sources), log_cap=read_log_cap(sources) or LOG_BYTES)
    if not stated_default and not _restricts(policy):
        name = next((source.name for source in reversed(sources) if source.path), "the policy")
        raise PolicyError(
            f'{name}: restricts nothing; add extends = ["balanced"] under [meta], '
            'or default_action = "allow" if that is what you mean'
        )
    policy = _with_secrets(policy, context)
    return context.govern(policy, context) if context.govern else policy


def _with_secrets(policy: Policy, context: Context) -> Policy:
    if any("secret" in source.data for source in policy.sources):
        from enforcer.features.secrets.section import read_deliveries

        policy = policy._replace(deliveries=read_deliveries(policy.sources, context))
    if not policy.secrets:
        return policy
    from enforcer.features.secrets.hidden_files import hiding_sources

    return policy._replace(files=hiding_sources(policy.files, policy.secrets, context, len(policy.sources) + 1))


def _check_version(top: Table) -> None:
    """Before the keys: a later format is likely to have keys that this one lacks."""
    meta = top.table("meta")
    if meta and (version := meta.value("version", int)) not in (None, FORMAT_VERSION):
        raise meta.error("version", f"this enforcer reads format {FORMAT_VERSION}, not {version}; upgrade it")
    for key in _META_KEYS:
        if key in top.data:
            raise top.error(key, "unknown key; it belongs under [meta]")
    top.only(_SECTIONS)


def _restricts(policy: Policy) -> bool:
    return bool(
        policy.restricts_exec
        or policy.files.confined
        or policy.files.redirects
        or policy.files.trash
        or policy.auto_checkpoints
        or any(not pattern.exception for key in RESTRICTION_KEYS for pattern in policy.files.patterns[key])
        or policy.network is not None
        or policy.denied_syscalls - BUILT_IN_DENIALS
        or policy.environment.dropped
        or any(policy.limits)
    )
