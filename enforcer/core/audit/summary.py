"""Counts of a run's verdicts, and what to tell the user about the denials."""

from enforcer.core.base.text import shorten
from enforcer.core.policy.verdict import ALLOW, DENY, Verdict

_SHOWN = 10


class Summary:
    """A run's verdict counts, and its first few distinct denials."""

    def __init__(self) -> None:
        self.counts = {ALLOW: 0, DENY: 0}
        self._denials: dict[tuple[str, Verdict], int] = {}  # the first few, so memory stays bounded

    def count(self, verdict: Verdict, subject: str) -> None:
        self.counts[verdict.action] = self.counts.get(verdict.action, 0) + 1
        if verdict.action == DENY and ((subject, verdict) in self._denials or len(self._denials) < _SHOWN):
            self._denials[subject, verdict] = self._denials.get((subject, verdict), 0) + 1

    def lines(self, log: str) -> list[str]:
        total = self.counts[DENY]
        if not total:
            return []
        lines = [f"{total} denied; the log is {log}"]
        for (subject, verdict), times in self._denials.items():
            repeats = f" ({times} times)" if times > 1 else ""
            lines.append(f"  {shorten(subject, 80)}{repeats}: {shorten(verdict.reason, 200)} [{verdict.rule_id}]")
            if verdict.remedy:
                lines.append(f"    to allow it: {shorten(verdict.remedy, 400)}")
        if rest := total - sum(self._denials.values()):
            lines.append(f"  and {rest} more")
        return lines
