"""OSV: ``POST /v1/querybatch`` gives ids, a page at a time, and ``GET /v1/vulns/ID`` each record."""

import asyncio
import contextlib
from typing import Any
from urllib.parse import quote

from cvss import CVSS2, CVSS3, CVSS4, CVSSError

from enforcer.features.packages.findings import Finding, ProviderError, flaw
from enforcer.features.packages.package import Package, first_after, folded
from enforcer.features.packages.providers import MAX_PAGES, Found, field
from enforcer.features.packages.providers.service import Service
from enforcer.features.packages.section.rules import MALWARE, NPM, PYPI, SEVERITIES

_ECOSYSTEMS = {NPM: "npm", PYPI: "PyPI"}
_SCORERS = {"CVSS_V4": CVSS4, "CVSS_V3": CVSS3, "CVSS_V2": CVSS2}
_BANDS = ((9, "critical"), (7, "high"), (4, "medium"), (0, "low"))
_MALICIOUS_CODE = "CWE-506"
_MAX_RECORDS = 5000


class OsvProvider(Service):
    """Asks OSV about vulnerabilities and malware."""

    async def check(self, packages: list[Package]) -> Found:
        ids = await self._ids(packages)
        wanted = list({name for names in ids.values() for name in names})
        if len(wanted) > _MAX_RECORDS:
            raise ProviderError(f"it names more than {_MAX_RECORDS} records")
        records = dict(zip(wanted, await asyncio.gather(*map(self._record, wanted)), strict=True))
        found: Found = {}
        for package, names in ids.items():
            live = {name: records[name] for name in names if not (records[name] or {}).get("withdrawn")}
            known = [_finding(package, name, record, live) for name, record in live.items() if record]
            # The id alone tells of malware. Without some other record the package is not known to be any better.
            malware = [_finding(package, name, {}, live) for name in live if not live[name] and name.startswith("MAL-")]
            if all(live.values()) or malware or any(finding.type == MALWARE for finding in known):
                found[package] = known + malware
        return found

    async def _record(self, name: str) -> Any:
        with contextlib.suppress(ProviderError, ValueError):
            record = await self.document(f"/v1/vulns/{quote(name, safe='')}")
            return record if isinstance(record, dict) and "id" in record else None
        return None

    async def _ids(self, packages: list[Package]) -> dict[Package, list[str]]:
        ids: dict[Package, list[str]] = {package: [] for package in packages}
        tokens = dict.fromkeys(packages, "")
        for _ in range(MAX_PAGES):
            queries = [
                {
                    "package": {"name": finding.name, "ecosystem": _ECOSYSTEMS[finding.ecosystem]},
                    "version": finding.version,
                }
                | ({"page_token": token} if token else {})
                for finding, token in tokens.items()
            ]
            answer = await self.document("/v1/querybatch", {"queries": queries})
            results = dict(zip(tokens, answer["results"], strict=True))
            for package, result in results.items():
                ids[package] += [str(finding["id"]) for finding in field(result, "vulns", list)]
            tokens = {
                package: token
                for package, result in results.items()
                if (token := field(result, "next_page_token", str))
            }
            if not tokens:
                return ids
        raise ProviderError(f"its answer has more than {MAX_PAGES} pages")


def _finding(package: Package, name: str, record: Any, others: dict[str, Any]) -> Finding:
    title, aliases = field(record, "summary", str), field(record, "aliases", list)
    weaknesses = field(field(record, "database_specific", dict), "cwe_ids", list)
    if any(identifier.startswith("MAL-") for identifier in (name, *aliases)) or _MALICIOUS_CODE in weaknesses:
        return Finding(MALWARE, "critical", ("known_malware",), title, name)
    events = (
        event
        for affected in _affected(package, record)
        for span in field(affected, "ranges", list)
        if span.get("type") != "GIT"
        for event in field(span, "events", list)
    )
    fixed = first_after(package, [field(event, "fixed", str) for event in events])
    # Python's own database gives no score, though its twin in GitHub's does. What nobody has scored counts as high.
    twins = (record, *(others[alias] for alias in aliases if others.get(alias)))
    return flaw(next(filter(None, (_severity(package, twin) for twin in twins)), "high"), title, name, fixed)


def _affected(package: Package, record: Any) -> list[Any]:
    wanted = (_ECOSYSTEMS[package.ecosystem], folded(package.ecosystem, package.name))
    listed = ((entry, field(entry, "package", dict)) for entry in field(record, "affected", list))
    return [
        entry
        for entry, named in listed
        if (named.get("ecosystem"), folded(package.ecosystem, field(named, "name", str))) == wanted
    ]


def _severity(package: Package, record: Any) -> str:
    vectors = [vector for holder in (*_affected(package, record), record) for vector in field(holder, "severity", list)]
    for kind, scorer in _SCORERS.items():
        for vector in (vector for vector in vectors if vector.get("type") == kind):
            with contextlib.suppress(CVSSError):
                score = float(scorer(field(vector, "score", str)).base_score)
                return next(name for least, name in _BANDS if score >= least)
    stated = str(field(record, "database_specific", dict).get("severity")).lower().replace("moderate", "medium")
    return stated if stated in SEVERITIES else ""


PROVIDER = OsvProvider
