"""The strength of what keeps each secret from the sandbox."""

from enforcer.core.plan.host import SECCOMP_NOTIFY, Host
from enforcer.core.plan.strength import ADVISORY, KERNEL, OFF, RuleStrength
from enforcer.core.policy.model import Policy
from enforcer.features.secrets.references import ENV
from enforcer.features.secrets.section import IN_ENV, Delivery

_ADVISORY = "checks the file executed; its caller can still steer it, or read its memory and output"


def secret_entries(policy: Policy, host: Host, own_files: RuleStrength) -> list[RuleStrength]:
    """The files of a source are covered as the enforcer's own are."""
    entries = []
    for secret in policy.secrets:
        rule = f"source {secret}"
        if secret.kind == ENV:
            entries.append(RuleStrength(rule, "environment", KERNEL, "the variable is not passed in"))
        else:
            entries.append(own_files._replace(rule=rule, note=own_files.note or "hidden from the sandbox"))
    return entries + [_delivery_entry(delivery, host) for delivery in policy.deliveries]


def _delivery_entry(delivery: Delivery, host: Host) -> RuleStrength:
    if delivery.deliver == IN_ENV:
        note = f"disclosed on purpose: the command and all that it starts can read {delivery.variable}"
        return RuleStrength(delivery.rule_id, "environment", KERNEL, note)
    if not host.has(SECCOMP_NOTIFY):
        return RuleStrength(delivery.rule_id, SECCOMP_NOTIFY, OFF, host.lack(SECCOMP_NOTIFY))
    return RuleStrength(delivery.rule_id, SECCOMP_NOTIFY, ADVISORY, _ADVISORY)
