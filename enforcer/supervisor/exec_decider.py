"""From a file about to be executed to a verdict, for the gate and for ``why`` alike."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from enforcer.policy.exec_judge import ExecJudge
from enforcer.policy.exec_request import Lineage
from enforcer.policy.exec_rules import Rule
from enforcer.policy.model import Policy
from enforcer.policy.verdict import ALLOW, DEFAULT_ALLOW, DEFAULT_RULE, DENY, Verdict
from enforcer.supervisor.deadline import TimedJudge
from enforcer.supervisor.lookup import Found, Lookup
from enforcer.supervisor.loop import Task
from enforcer.supervisor.programs import Chain, Identifier

if TYPE_CHECKING:
    from enforcer.policy.exec_redirects import Redirection
    from enforcer.supervisor.replacements import Outcome


class ExecDecider:
    def __init__(self, policy: Policy, search_path: str, uid: int, init: int = 0) -> None:
        judge = ExecJudge(policy.rules, policy.default_action)
        self._identifier = Identifier(judge, search_path, uid, init)
        self._judge = TimedJudge(judge, policy.timeout_ms)
        self._candidates = judge.candidates
        self._search_path = search_path
        self._only_existing = policy.only_existing_programs
        self._unruled: dict[tuple[int, int], tuple[str, str, int]] = {}

    def is_unruled(self, found: Found) -> bool:
        """The usual case, quickly: an unchanged program that no rule is about, and that the default has allowed."""
        return (
            self._unruled.get(found.identity) == (found.asked, found.resolved, found.status.st_ctime_ns)
            and not found.aliases
        )

    def decide(
        self,
        lookup: Lookup,
        found: Found,
        argv: list[str],
        caller: int,
        launch: bool = False,
        allowing: Callable[[Chain], None] | None = None,
        lineage: Lineage | None = None,  # an imagined one, in place of the caller's
        spared: tuple[Rule, ...] = (),
    ) -> Task[Verdict]:
        request, chain = yield from self._identifier.request(lookup, found, argv, caller)
        request = request._replace(spared=spared, called=argv[0] if argv else "", read=lookup.read)
        if lineage:
            request = request._replace(lineage=lineage)
        verdict = yield from self._judge.judge(request)
        by_default = verdict == DEFAULT_ALLOW and not self._candidates(request) and not self._only_existing
        if launch and verdict.rule_id == DEFAULT_RULE:  # only a rule refuses the command itself
            verdict = verdict._replace(action=ALLOW)
        if self._only_existing and verdict.action != DENY:
            from enforcer.supervisor.exec_files import newness_denial

            verdict = newness_denial(lookup, found, argv, request, self._identifier.started_ns) or verdict
        if verdict.allowed:
            self._identifier.remember(found, request.program)
            self._unruled.pop(found.identity, None)  # it may have gained a name
            if by_default and self._identifier.is_plain(found, request.program):
                self._unruled[found.identity] = (found.asked, found.resolved, found.status.st_ctime_ns)
            if allowing:
                allowing(chain)
        return verdict

    def follow(
        self, verdict: "Redirection", lookup: Lookup, caller: int, launch: bool = False, lineage: Lineage | None = None
    ) -> "Task[Outcome]":
        from enforcer.supervisor.replacements import follow

        def decide(found: Found, argv: list[str], spared: tuple[Rule, ...]) -> Task[Verdict]:
            return self.decide(lookup, found, argv, caller, launch, lineage=lineage, spared=spared)

        return follow(verdict, lookup, self._search_path, decide)
