"""Rule on a package: by name, by the lock files, or by what the providers find."""

import asyncio
import json
import socket
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from enforcer.features.packages.checker.batcher import Answer, Incomplete, ProviderDesk
from enforcer.features.packages.checker.cache import FindingCache
from enforcer.features.packages.checker.evaluator import PackageJudge, Ruling
from enforcer.features.packages.checker.findings import Finding, dated, licensed
from enforcer.features.packages.filter.package import Package
from enforcer.features.packages.filter.requests import UNCLAIMED
from enforcer.features.packages.providers import Means
from enforcer.features.packages.section.providers import LOCAL
from enforcer.features.packages.section.rules import BLOCK, LICENSE, REPUTATION
from enforcer.features.packages.section.section import FULL, TRUSTED, Packages


class Case(NamedTuple):
    """A question, as it comes from the proxy."""

    package: Package
    trust: str
    registry: str = ""
    license: str | None = None  # from the registry's metadata; None if that has not been seen
    released: str | None = None
    spellings: Sequence[str] = ()  # other names that the registry may take this one for


class Examiner:
    def __init__(self, packages: Packages, means: Means, cache: FindingCache, locked: frozenset[Package]) -> None:
        self._packages, self._cache, self._locked = packages, cache, locked
        asked = (each for each in packages.providers if each.kind != LOCAL)
        self._desks = [ProviderDesk(each, means, cache, packages.lifetimes) for each in asked]
        self._local = next((each.name for each in packages.providers if each.kind == LOCAL), "")

    async def examine(self, case: Case) -> Ruling:
        judge = PackageJudge(self._packages.rules, case.package)
        if ruling := judge.by_name():
            return ruling
        if case.package.key in self._locked:
            return judge.rule([], [], 0, "a lock file held it when the run began")
        if case.trust == UNCLAIMED:
            reason = "no registry that is known holds its path, so its name may be private; give its registry a table"
            return Ruling(BLOCK, "<unclaimed>", f'{reason}, or add it to downloads in that of "{case.registry}"')
        if case.trust == TRUSTED:
            return judge.rule([], [], 0, "its registry is trusted")
        package = case.package.public
        subjects = [package, *(package._replace(name=name) for name in case.spellings)]
        desks = [desk for desk in self._desks if case.trust == FULL or not desk.provider.public]
        findings, failures = self._from_metadata(case), []
        pending = []
        for desk, subject in ((desk, subject) for desk in desks for subject in subjects):
            if (known := desk.cached(subject)) is None:
                pending.append((desk.provider, desk.ask(subject)))
            else:
                findings += known
        for provider, future in pending:
            answer: Answer = await future
            if isinstance(answer, str):
                failures.append((provider, answer))
            elif isinstance(answer, Incomplete):
                failures.append((provider, answer.why))
                findings += answer.findings
            else:
                findings += answer
        withheld = "no public provider was asked, as its name may be private" * (len(desks) < len(self._desks))
        return judge.rule(findings, failures, time.time(), withheld)

    def _from_metadata(self, case: Case) -> list[Finding]:
        """It is remembered, since a client that has a lock file or a cache does not ask for it again."""
        if not self._local:
            return []
        seen = {LICENSE: [] if case.license is None else [licensed(case.license)], REPUTATION: dated(case.released)}
        findings = []
        for kind, fresh in seen.items():
            key = f"{kind} {case.registry} {case.package}"
            fresh = [each.inert()._replace(provider=self._local) for each in fresh]
            kept = self._cache.get(key, self._packages.lifetimes[kind])
            if fresh and fresh != kept:
                self._cache.put(key, fresh)
            findings += fresh or kept or []
        return findings

    async def serve(self, line: socket.socket) -> None:
        """Answer lines of JSON, in any order, until the other side closes."""
        reader, writer = await asyncio.open_connection(sock=line)
        tasks = set()

        async def answer(number: int, fields: list[Any]) -> None:
            try:
                ruling = await self.examine(Case(Package(*fields[0]), *fields[1:]))
            except Exception as error:
                ruling = Ruling(BLOCK, "<error>", f"it could not be checked ({type(error).__name__})")
            writer.write(json.dumps([number, ruling]).encode() + b"\n")

        while request := await reader.readline():
            tasks.add(task := asyncio.create_task(answer(*json.loads(request))))
            task.add_done_callback(tasks.discard)
