"""Rule on a package: by name, by the lock files, or by what the providers find."""

import asyncio
import json
import socket
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from enforcer.features.packages.checker.batcher import Answer, Incomplete, ProviderBatcher
from enforcer.features.packages.checker.cache import FindingCache
from enforcer.features.packages.checker.evaluator import PackageEvaluator, PackageVerdict
from enforcer.features.packages.findings import Finding, dated, licensed
from enforcer.features.packages.package import Package
from enforcer.features.packages.providers import ProviderConfig
from enforcer.features.packages.requests import UNCLAIMED
from enforcer.features.packages.section.providers import LOCAL
from enforcer.features.packages.section.rules import BLOCK, LICENSE, REPUTATION
from enforcer.features.packages.section.section import FULL, TRUSTED, Packages


class CheckRequest(NamedTuple):
    """A question, as it comes from the proxy."""

    package: Package
    trust: str
    registry: str = ""
    license: str | None = None  # from the registry's metadata; None if that has not been seen
    released: str | None = None
    spellings: Sequence[str] = ()  # other names that the registry may take this one for


class PackageChecker:
    def __init__(
        self, packages: Packages, provider_config: ProviderConfig, cache: FindingCache, locked: frozenset[Package]
    ) -> None:
        self._packages, self._cache, self._locked = packages, cache, locked
        asked = (provider for provider in packages.providers if provider.kind != LOCAL)
        self._desks = [ProviderBatcher(each, provider_config, cache, packages.lifetimes) for each in asked]
        self._local = next((provider.name for provider in packages.providers if provider.kind == LOCAL), "")

    async def examine(self, case: CheckRequest) -> PackageVerdict:
        evaluator = PackageEvaluator(self._packages.rules, case.package)
        if package_verdict := evaluator.by_name():
            return package_verdict
        if case.package.key in self._locked:
            return evaluator.rule([], [], 0, "a lock file held it when the run began")
        if case.trust == UNCLAIMED:
            reason = "no registry that is known holds its path, so its name may be private; give its registry a table"
            return PackageVerdict(
                BLOCK, "<unclaimed>", f'{reason}, or add it to downloads in that of "{case.registry}"'
            )
        if case.trust == TRUSTED:
            return evaluator.rule([], [], 0, "its registry is trusted")
        package = case.package.public
        subjects = [package, *(package._replace(name=name) for name in case.spellings)]
        desks = [batcher for batcher in self._desks if case.trust == FULL or not batcher.provider.public]
        findings, failures = self._from_metadata(case), []
        pending = []
        for batcher, subject in ((batcher, subject) for batcher in desks for subject in subjects):
            if (known := batcher.cached(subject)) is None:
                pending.append((batcher.provider, batcher.ask(subject)))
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
        return evaluator.rule(findings, failures, time.time(), withheld)

    def _from_metadata(self, case: CheckRequest) -> list[Finding]:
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
                package_verdict = await self.examine(CheckRequest(Package(*fields[0]), *fields[1:]))
            except Exception as error:
                package_verdict = PackageVerdict(BLOCK, "<error>", f"it could not be checked ({type(error).__name__})")
            writer.write(json.dumps([number, package_verdict]).encode() + b"\n")

        while request := await reader.readline():
            tasks.add(task := asyncio.create_task(answer(*json.loads(request))))
            task.add_done_callback(tasks.discard)
