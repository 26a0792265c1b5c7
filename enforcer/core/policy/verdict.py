"""The answer that every matcher gives."""

from enforcer.core.startup.light import NamedTuple

ALLOW = "allow"
DENY = "deny"
ASK = "ask"
REDIRECT = "redirect"
DEFAULT_RULE = "<default>"
MANDATE = "mandate:"  # starts the id of each rule of the machine's mandate


class Verdict(NamedTuple):
    action: str
    rule_id: str
    reason: str
    remedy: str = ""  # for a denial: the smallest change that would allow the action

    @property
    def allowed(self) -> bool:
        return self.action == ALLOW


DEFAULT_ALLOW = Verdict(ALLOW, DEFAULT_RULE, "no rule matches, and the default is to allow")
LAUNCH = Verdict(ALLOW, "<launch>", "the command that was asked for")
