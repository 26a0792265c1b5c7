"""How strongly one rule holds on this host."""

from enforcer.core.startup.light import NamedTuple

KERNEL = "kernel"  # the kernel decides: no race
BROKER = "broker"  # the enforcer acts on its own copy of the arguments: no race
ADVISORY = "advisory"  # checked and then continued, so a racing thread can win
OFF = "off"

ASKS = "waits for the user's approval"  # the note of a rule that asks


class RuleStrength(NamedTuple):
    """One line of a plan: a rule, the layer that enforces it, and how strongly."""

    rule: str
    layer: str
    strength: str
    note: str = ""
    silent: bool = False  # its denials reach neither the audit log nor the summary
