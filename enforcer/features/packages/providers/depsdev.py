"""deps.dev, API v3: a version's licences, date and attestations, and the Scorecard of its source."""

from typing import Any
from urllib.parse import quote

from enforcer.features.packages.findings import Finding, ProviderError, dated, licensed, unheard_of
from enforcer.features.packages.package import Package
from enforcer.features.packages.providers import Found, field
from enforcer.features.packages.providers.service import Service, UnknownPackageError
from enforcer.features.packages.section import spdx
from enforcer.features.packages.section.rules import PROVENANCE, REPUTATION


class DepsDevProvider(Service):
    """Asks deps.dev about licences, provenance and reputation."""

    async def check(self, packages: list[Package]) -> Found:
        return {package: await self._version(package) for package in packages}

    async def _version(self, package: Package) -> list[Finding]:
        name, version = quote(package.name, safe=""), quote(package.version, safe="")
        try:
            facts = await self.document(f"/v3/systems/{package.ecosystem}/packages/{name}/versions/{version}")
        except UnknownPackageError:
            return [unheard_of()]
        if not field(facts, "versionKey", dict):
            raise TypeError("versionKey")
        licenses = field(facts, "licenses", list)  # it does not say how several relate, so all must be met
        findings = [licensed(spdx.conjunction(licenses))]
        proofs = [*field(facts, "slsaProvenances", list), *field(facts, "attestations", list)]
        if not proofs:
            findings.append(Finding(PROVENANCE, "info", ("no_provenance",), "it has no provenance attestation"))
        elif not any(field(proof, "verified", bool) for proof in proofs):
            findings.append(Finding(PROVENANCE, "medium", ("provenance_unverified",), "no attestation is verified"))
        findings += dated(facts.get("publishedAt"))
        try:
            return findings + await self._scorecard(facts)
        except ProviderError as error:
            raise ProviderError(f"{error}, for its Scorecard", findings) from None

    async def _scorecard(self, facts: Any) -> list[Finding]:
        sources = [
            related for related in field(facts, "relatedProjects", list) if related.get("relationType") == "SOURCE_REPO"
        ]
        if not sources:
            return []
        try:
            project = await self.document(f"/v3/projects/{quote(sources[0]['projectKey']['id'], safe='')}")
        except UnknownPackageError:
            return []
        score = field(project, "scorecard", dict).get("overallScore")
        if score is None or score >= self.settings.min_scorecard:
            return []
        return [Finding(REPUTATION, "low", ("low_scorecard",), f"its OpenSSF Scorecard is {score:g} of 10")]


PROVIDER = DepsDevProvider
