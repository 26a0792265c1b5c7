"""Socket: ``POST /v0/purl`` answers with a line of JSON for each artifact, with its alerts."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from enforcer.features.packages.findings import Finding, flaw, licensed, unheard_of
from enforcer.features.packages.package import Package, named
from enforcer.features.packages.providers import Found, field
from enforcer.features.packages.providers.service import Service
from enforcer.features.packages.section.rules import LICENSE, MALWARE, REPUTATION, SEVERITIES, VULNERABILITY

_REASONS = {
    **dict.fromkeys(("didYouMean", "gptDidYouMean"), "typosquat"),
    "malware": "known_malware",
    "installScripts": "has_install_script",
    "networkAccess": "has_network_access",
}


class SocketProvider(Service):
    """Asks Socket for its alerts and licences."""

    def headers(self) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {self.key}"}

    async def check(self, packages: list[Package]) -> Found:
        org = f"/orgs/{quote(self.settings.org, safe='')}" if self.settings.org else ""
        body = await self.fetch(f"/v0{org}/purl?alerts=true", {"components": [{"purl": p.purl} for p in packages]})
        asked = {package.key: package for package in packages}
        by_purl = {package.purl: package for package in packages}
        found: Found = {}
        unfinished = set()
        for artifact in map(json.loads, filter(bytes.strip, body.splitlines())):
            if "_type" in artifact:  # an error or a summary
                continue
            name = "/".join(filter(None, (field(artifact, "namespace", str), field(artifact, "name", str))))
            stated = named(field(artifact, "type", str), name, artifact.get("version"))
            if package := by_purl.get(field(artifact, "inputPurl", str)) or (stated and asked.get(stated.key)):
                alerts = field(artifact, "alerts", list)
                findings = [*map(_finding, alerts), *map(licensed, filter(None, [field(artifact, "license", str)]))]
                found.setdefault(package, []).extend(findings)
                unfinished |= {package for alert in alerts if alert["type"] == "pendingScan"}
        return {
            package: findings
            for package, findings in found.items()
            if package not in unfinished or any(finding.type == MALWARE for finding in findings)
        }


def _finding(alert: Any) -> Finding:
    kind, category, details = alert["type"], field(alert, "category", str), field(alert, "props", dict)
    severity = field(alert, "severity", str).replace("middle", "medium")
    severity = severity if severity in SEVERITIES else "high"
    reason = _REASONS.get(kind) or re.sub("(?<=[a-z])(?=[A-Z])", "_", kind).lower()
    if kind == "notFound":
        return unheard_of()
    if kind in ("malware", "gptMalware"):
        return Finding(MALWARE, severity, (reason,), field(details, "note", str))
    if category == VULNERABILITY:
        name = field(details, "ghsaId", str) or field(details, "cveId", str)
        return flaw(severity, field(details, "title", str), name, field(details, "firstPatchedVersionIdentifier", str))
    return Finding(LICENSE if category == LICENSE else REPUTATION, severity, (reason,), reason.replace("_", " "))


PROVIDER = SocketProvider
