"""What one connection has been allowed, so that it can be judged again under a new policy."""

from collections.abc import Callable, Hashable, Iterator

from enforcer.policy.verdict import ASK, DENY, Verdict

Check = Callable[[], Verdict | None]  # asks the policy that is in force; None is no objection
Target = tuple[str, int]


class Permits:
    def __init__(self) -> None:
        self.approvals: dict[Target, Verdict] = {}  # the user's answers
        self.at_gateway = False
        self._checks: dict[Hashable, tuple[Target, Check]] = {}

    def note(self, topic: Hashable, target: Target, check: Check) -> None:
        self._checks[topic, target] = (target, check)

    def targets(self) -> set[Target]:
        return {target for target, _ in self._checks.values()}

    def objections(self) -> Iterator[tuple[Target, Verdict]]:
        for target, check in self._checks.values():
            verdict = check()
            if verdict and (verdict.action == DENY or (verdict.action == ASK and target not in self.approvals)):
                yield target, verdict._replace(action=DENY, reason=f"the policy has changed: {verdict.reason}")
