"""Resolve names in threads, and keep the answers briefly.

Invariants: an answer is kept as the resolver gave it, so each connection evaluates the addresses for itself. The number
of names kept is bounded.
"""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor

_PROMPT_SECONDS = 1
_MAX_NAMES = 1024

# The event loop's own getaddrinfo runs two at a time.
_resolvers = ThreadPoolExecutor(32)


async def resolve(name: str) -> list[str]:
    loop = asyncio.get_running_loop()
    found = await loop.run_in_executor(_resolvers, socket.getaddrinfo, name.encode(), 0, 0, socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class LookupCache:
    """Shares one lookup of a name among the connections that ask within ``seconds`` of its start."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lookups: dict[str, tuple[float, asyncio.Task[list[str] | OSError]]] = {}

    async def addresses(self, name: str) -> list[str]:
        """Return a name's addresses, or raise OSError. A failure is not kept."""
        _, lookup = self._lookup(name)
        found = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        if isinstance(found, OSError):
            raise type(found)(*found.args)
        return found

    async def addresses_if_prompt(self, name: str) -> list[str]:
        """Return a name's addresses, or none if its lookup has failed or is slow. A failure is kept as an answer is."""
        started, lookup = self._lookup(name, keeps_failure=True)
        if not lookup.done():
            await asyncio.wait([lookup], timeout=max(0, started + _PROMPT_SECONDS - time.monotonic()))
        return found if lookup.done() and not isinstance(found := lookup.result(), OSError) else []

    def forget(self, name: str) -> None:
        self._lookups.pop(name, None)

    def _lookup(self, name: str, keeps_failure: bool = False) -> tuple[float, asyncio.Task[list[str] | OSError]]:
        now, kept = time.monotonic(), self._lookups.get(name)
        if kept and now - kept[0] <= self._seconds and (keeps_failure or not _has_failed(kept[1])):
            return kept
        self.forget(name)
        if len(self._lookups) >= _MAX_NAMES:
            self.forget(next(iter(self._lookups)))
        kept = self._lookups[name] = now, asyncio.create_task(_outcome(name))
        return kept


async def _outcome(name: str) -> list[str] | OSError:
    try:
        return await resolve(name)
    except OSError as error:
        return error


def _has_failed(lookup: asyncio.Task[list[str] | OSError]) -> bool:
    return lookup.done() and isinstance(lookup.result(), OSError)
