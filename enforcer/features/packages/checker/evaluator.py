"""From findings and rules to a ruling. Each finding gets its first rule, and the strictest outcome stands."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enforcer.core.policy.verdict import ALLOW, ASK, DENY, Verdict
from enforcer.features.packages.findings import AGE_UNKNOWN, UNKNOWN, Finding
from enforcer.features.packages.package import Package, first_after, folded, named, order
from enforcer.features.packages.section import spdx
from enforcer.features.packages.section.providers import PackageProvider
from enforcer.features.packages.section.rules import (
    ACTIONS,
    APPROVE,
    BLOCK,
    LICENSE,
    MALWARE,
    PASS,
    REPUTATION,
    SEVERITIES,
    TOO_NEW,
    PackageRule,
)

_SHOWN, _LOGGED = 3, 20


class PackageVerdict(NamedTuple):
    action: str  # one of a package rule's
    rule_id: str
    reason: str
    fixed: str = ""
    findings: Sequence[dict[str, object]] = ()  # for the log

    def verdict(self, package: Package) -> Verdict:
        reason = f"{package}: {self.reason}" + f"; fixed in {self.fixed}" * bool(self.fixed)
        return Verdict({BLOCK: DENY, APPROVE: ASK}.get(self.action, ALLOW), self.rule_id, reason)


class _Outcome(NamedTuple):
    action: str
    rule_id: str
    words: str
    finding: Finding | None = None

    @property
    def weight(self) -> tuple[int, bool, int]:
        found = self.finding
        severity = SEVERITIES.index(found.severity) if found else -1
        return ACTIONS.index(self.action), bool(found and found.type == MALWARE), severity


class PackageEvaluator:
    def __init__(self, rules: Sequence[PackageRule], package: Package) -> None:
        self._package = package
        self._rules = [rule for rule in rules if _restrictions(rule, package)]

    def by_name(self) -> PackageVerdict | None:
        """The ruling, if no finding could change it. Whoever is warned or asked must hear what was found."""
        whole = next((rule for rule in self._rules if not rule.on_findings), None)
        settled = whole and (whole.action == BLOCK or (whole.action == PASS and whole is self._rules[0]))
        return self.rule([], [], 0) if settled else None

    def rule(
        self, findings: Sequence[Finding], failures: Sequence[tuple[PackageProvider, str]], now: float, clean: str = ""
    ) -> PackageVerdict:
        """``now`` is 0 where no provider was asked. ``clean`` says why any was left out."""
        outcomes = [
            _Outcome(rule.action, rule.id, rule.reason or "a rule names it")
            for rule in [rule for rule in self._rules if not rule.on_findings][:1]
            if not (now and rule.action == PASS)
        ]
        outcomes += self._outcomes(self._complete(findings, now), now) if now else ()
        outcomes += [
            _Outcome(each.on_failure, f"packages:{each.name}:on_failure", f"{each.name} could not check it: {why}")
            for each, why in failures
        ]
        outcomes.sort(key=lambda outcome: outcome.weight, reverse=True)
        logged = [_logged(outcome, outcome.finding) for outcome in outcomes if outcome.finding][:_LOGGED]
        if not outcomes or (now and outcomes[0].action == PASS and not failures):
            return PackageVerdict(PASS, "<packages>", clean or "nothing was found that the rules object to", "", logged)
        worst = [outcome for outcome in outcomes if outcome.action == outcomes[0].action]
        if outcomes[0].action == PASS:
            worst = [each for each in worst if not each.finding]
        words = list(dict.fromkeys(each.words for each in worst))
        reason = "; ".join(words[:_SHOWN]) + f"; and {len(words) - _SHOWN} more" * (len(words) > _SHOWN)
        return PackageVerdict(worst[0].action, worst[0].rule_id, reason, self._fix(worst), logged)

    def _fix(self, outcomes: Sequence[_Outcome]) -> str:
        """The version that mends all that can be mended."""
        fixes = (first_after(self._package.public, [outcome.finding.fixed]) for outcome in outcomes if outcome.finding)
        return max(filter(None, fixes), key=lambda each: order(self._package.ecosystem, each) or (), default="")

    def _complete(self, findings: Sequence[Finding], now: float) -> list[Finding]:
        """One provider's knowledge makes up for another's lack of it. An age matters only if a rule minds it."""
        known = any(finding.license for finding in findings)
        kept = [finding for finding in findings if not (known and _is_bare_license(finding) and not finding.license)]
        if not any(map(_is_bare_license, kept)):
            kept.append(Finding(LICENSE, "info", (UNKNOWN,), "its licence is not known"))
        minded = max((rule.younger_than for rule in self._rules), default=0)
        if minded and not any(each.released for each in kept):
            kept.append(Finding(REPUTATION, "info", (AGE_UNKNOWN,), "its release date is not known"))
        return [each for each in kept if not each.released or (minded and now - each.released < minded)]

    def _outcomes(self, findings: Sequence[Finding], now: float) -> Iterator[_Outcome]:
        listing = any(LICENSE in rule.types and rule.action == PASS for rule in self._rules)
        for finding in findings:
            words = _words(finding)
            if rule := next((rule for rule in self._rules if _matches(rule, finding, now)), None):
                if rule.on_findings or not _is_bare_license(finding):
                    yield _Outcome(rule.action, rule.id, words + f" ({rule.reason})" * bool(rule.reason), finding)
            elif listing or not _is_bare_license(finding):  # to have a licence is no fault, until some are listed
                yield _Outcome(BLOCK, "packages:<default>", f"{words} (no rule allows this finding)", finding)


def _is_bare_license(finding: Finding) -> bool:
    return finding.type == LICENSE and finding.severity == "info"


def _words(finding: Finding) -> str:
    if finding.severity == "info":
        return finding.title
    kind = finding.type if finding.type == MALWARE else f"{finding.severity} {finding.type}"
    return f"{kind} {finding.id}".strip() + f": {finding.title}" * bool(finding.title)


def _logged(outcome: _Outcome, finding: Finding) -> dict[str, object]:
    fields = {key: value for key, value in finding._asdict().items() if value}
    return fields | {"action": outcome.action, "rule_id": outcome.rule_id}


def _restrictions(rule: PackageRule, package: Package) -> bool:
    ecosystem, name = package.ecosystem, folded(package.ecosystem, package.name)
    if rule.ecosystems and ecosystem not in rule.ecosystems:
        return False
    if rule.name_patterns and not any(re.search(pattern, name, re.IGNORECASE) for pattern in rule.name_patterns):
        return False
    versions = (package.key.version, package.public.key.version)
    return not rule.packages or any(
        not version or ((listed := named(ecosystem, each, version)) and listed.key.version in versions)
        for each, version in rule.packages
        if folded(ecosystem, each) == name
    )


def _matches(rule: PackageRule, finding: Finding, now: float) -> bool:
    if (rule.types and finding.type not in rule.types) or (rule.severities and finding.severity not in rule.severities):
        return False
    if rule.reasons and set(rule.reasons).isdisjoint(finding.reasons):
        return False
    if rule.younger_than:
        return TOO_NEW in finding.reasons and bool(finding.released) and now - finding.released < rule.younger_than
    if rule.allowed_licenses or rule.denied_licenses:
        return _acceptable(rule, finding.license) == (rule.action == PASS)
    return True


def _acceptable(rule: PackageRule, expression: str) -> bool:
    def usable(term: str) -> bool:
        for spelling in (term, term.partition(" ")[0]):  # with its exception, then without
            if spelling in rule.denied_licenses or spelling in rule.allowed_licenses:
                return spelling not in rule.denied_licenses
        return not rule.allowed_licenses

    return spdx.satisfied(expression, usable) if expression else not rule.allowed_licenses
