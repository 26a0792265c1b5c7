"""One provider's queue: look-ups are answered from the cache, or joined, batched and given a time limit.

- A timeout, a malformed answer or a package left out of an answer is a failure. It is never clean, and never cached.
- Findings are made inert, and an answer that quotes the API key is discarded.
"""

import asyncio
import hashlib
import importlib
import time
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from enforcer.features.packages.checker.cache import FindingCache
from enforcer.features.packages.findings import Finding, ProviderError
from enforcer.features.packages.package import Package
from enforcer.features.packages.section.providers import DEPSDEV, EXEC, FINDS, OSV, SNYK, SOCKET, PackageProvider

if TYPE_CHECKING:
    from enforcer.features.packages.providers import Provider, ProviderConfig


class Incomplete(NamedTuple):
    """What was found before a look-up failed."""

    findings: list[Finding]
    why: str


Answer = list[Finding] | Incomplete | str  # or why there is none

_BATCHES = {OSV: 500, DEPSDEV: 1, SOCKET: 100, SNYK: 1, EXEC: 500}  # the most packages in one look-up
_GATHER_SECONDS = 0.01
_AT_ONCE = 16
_MAX_FINDINGS = 2000
_SILENCES, _REST_SECONDS = 3, 15  # so that a large install does not wait out the timeout for every package


def load(kind: str) -> "type[Provider]":
    """Import a provider's class. A run whose answers are all cached never imports an HTTP client."""
    provider: type[Provider] = importlib.import_module(f"enforcer.features.packages.providers.{kind}").PROVIDER
    return provider


class ProviderBatcher:
    """Joins and batches the look-ups of one provider, and caches its answers."""

    def __init__(
        self,
        provider: PackageProvider,
        provider_config: "ProviderConfig",
        cache: FindingCache,
        lifetimes: Mapping[str, float],
    ) -> None:
        self.provider, self._provider_config, self._cache = provider, provider_config, cache
        self._size = _BATCHES[provider.kind]
        self._lifetime = min(lifetimes[find] for find in FINDS[provider.kind])
        asked = repr((provider._replace(timeout=0, on_failure=""), provider_config.stamps.get(provider.name)))
        self._prefix = hashlib.sha256(asked.encode()).hexdigest()[:20]
        self._waiting: dict[Package, asyncio.Future[Answer]] = {}
        self._queue: list[Package] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._in_flight = asyncio.Semaphore(_AT_ONCE)
        self._silences, self._rested = 0, 0.0

    @cached_property
    def _client(self) -> "Provider":
        return load(self.provider.kind)(self.provider, self._provider_config)

    def cached(self, package: Package) -> list[Finding] | None:
        return self._cache.get(f"{self._prefix} {package}", self._lifetime)

    def ask(self, package: Package) -> "asyncio.Future[Answer]":
        """Queue a look-up, or join the pending look-up of the same package."""
        if package not in self._waiting:
            self._waiting[package] = asyncio.Future()
            if not self._queue:
                asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send)
            self._queue.append(package)
        return self._waiting[package]

    def _send(self) -> None:
        queue, self._queue = self._queue, []
        for start in range(0, len(queue), self._size):
            self._tasks.add(task := asyncio.create_task(self._resolve(queue[start : start + self._size])))
            task.add_done_callback(self._tasks.discard)

    async def _resolve(self, batch: list[Package]) -> None:
        async with self._in_flight:
            answers = await self._look_up(batch)
        for package in batch:
            if isinstance(answer := answers.get(package, "its answer leaves the package out"), list):
                self._cache.put(f"{self._prefix} {package}", answer)
            self._waiting.pop(package).set_result(answer)

    async def _look_up(self, batch: list[Package]) -> Mapping[Package, Answer]:
        silence = f"no answer in {self.provider.timeout:g} s"
        if time.monotonic() < self._rested:
            return dict.fromkeys(batch, silence)
        try:
            client = self._client
            async with asyncio.timeout(self.provider.timeout):
                found = await client.check(batch)
            self._silences = 0
            return {package: self._tidied(findings) for package, findings in found.items()}
        except TimeoutError:
            self._silences += 1
            self._rested = time.monotonic() + (_REST_SECONDS if self._silences >= _SILENCES else 0)
            return dict.fromkeys(batch, silence)
        except ProviderError as error:
            known = self._tidied(error.findings)
            return dict.fromkeys(
                batch, Incomplete(known, str(error)) if known and isinstance(known, list) else str(error)
            )
        except Exception:  # whatever shape the answer had, it is a failure, and its text may quote the key
            return dict.fromkeys(batch, "its answer is not in the documented form")

    def _tidied(self, findings: list[Finding]) -> Answer:
        if len(findings) > _MAX_FINDINGS:
            return f"it gave more than {_MAX_FINDINGS} findings"
        if (key := self._provider_config.keys.get(self.provider.name)) and key in repr(findings):
            return "its answer quotes the API key"
        return [finding.inert()._replace(provider=self.provider.name) for finding in dict.fromkeys(findings)]
