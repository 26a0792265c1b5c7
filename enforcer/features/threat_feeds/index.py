"""Threat feeds on disk: sorted 64-bit hashes of their domains, searched in place, so that nothing is loaded.

- A copy is replaced in one rename, and never by a download that lists no domain.
- A copy that has the wrong size, or that another user could have written, is not used.
"""

import contextlib
import mmap
import os
import time
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from enforcer.core.base.atomic_write import replacing
from enforcer.core.startup.blake2 import blake2b
from enforcer.core.startup.digest import sha256_hex
from enforcer.features.threat_feeds.section import Feed, ThreatFeeds

_FORMAT = 2  # also changes with the way that lists are read, so that every copy is made again
_HEADER = 4096
_RETRY_SECONDS = 300


class Copy(NamedTuple):
    """What is known of the last good copy."""

    entries: int
    version: tuple[str, ...]  # a download's ETag and Last-Modified, or a file's identity
    checked: float
    skipped: str  # the lines that were left out


def report(feed: Feed, entries: int, skipped: str) -> list[str]:
    """Return a notice if a list blocks nothing, or less than its author may think."""
    faults = ["lists no domain, so it blocks nothing"] if not entries else []
    if skipped:
        faults.append(f"has rules that are left out: {skipped}")
    return [f"threat feed {feed.name} {', and '.join(faults)}"] if faults else []


def _hash(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest())


class FeedStore:
    """The directory of indexed feeds."""

    def __init__(self, state: str) -> None:
        self.directory = f"{state}/feeds"

    def path(self, feed: Feed) -> str:
        return f"{self.directory}/{sha256_hex(os.fsencode(feed.location))[:32]}"

    def copy(self, feed: Feed) -> Copy | None:
        """Return what is known of a feed's copy.

        None if the copy is missing or damaged, if another user could have written it, or if its local list changed.
        """
        with contextlib.suppress(OSError, ValueError), open(self.path(feed), "rb") as file:
            status = os.fstat(file.fileno())
            layout, count, skipped, *rest = file.read(_HEADER).rstrip(b"\n").decode().split("\0")
            entries, version = int(count), tuple(rest)
            private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
            whole = (layout, status.st_size) == (str(_FORMAT), _HEADER + 8 * entries)
            if private and whole and not (feed.is_local and version != _identity(os.stat(feed.location))):
                return Copy(entries, version, status.st_mtime, skipped)
        return None

    def due_in(self, feed: Feed, interval: float) -> float:
        """Return the seconds until a feed should be fetched. A failed attempt is not repeated by every launch."""
        if (copy := self.copy(feed)) is None:
            return 0
        due = copy.checked + interval
        with contextlib.suppress(OSError):
            due = max(due, os.stat(self.path(feed) + ".failed").st_mtime + min(interval, _RETRY_SECONDS))
        return interval if feed.is_local else min(interval, max(0, due - time.time()))

    def prepare(self) -> None:
        for directory in (os.path.dirname(self.directory), self.directory):
            if not os.path.isdir(directory):
                os.makedirs(directory, 0o700, exist_ok=True)

    def note_failure(self, feed: Feed) -> None:
        with contextlib.suppress(OSError):
            open(self.path(feed) + ".failed", "wb").close()

    def confirm(self, feed: Feed) -> None:
        """Record that a feed's copy is still current."""
        os.utime(self.path(feed))

    def keep(self, feed: Feed, data: bytes, version: tuple[str, ...]) -> None:
        """Replace the copy, unless ``data`` is not a list. Runs that have the old copy mapped keep that."""
        from array import array

        from enforcer.features.threat_feeds.parse import Skipped, domains

        skipped = Skipped()
        hashes = array("Q", sorted(map(_hash, domains(data, skipped))))
        if not hashes and not feed.is_local:
            raise ValueError("it lists no domain" + (f": {skipped}" if skipped.counts else ""))
        self.prepare()
        with replacing(self.path(feed)) as file:
            header = [str(_FORMAT), str(len(hashes)), str(skipped), *version]
            file.write("\0".join(header).encode().ljust(_HEADER, b"\n"))
            file.write(hashes)

    def keep_local(self, feed: Feed) -> None:
        with open(feed.location, "rb") as file:
            version = _identity(os.fstat(file.fileno()))
            self.keep(feed, file.read(), version)

    def opened(self, feeds: Iterable[Feed]) -> dict[str, int]:
        """Return a descriptor for each feed that has a copy, by name."""
        return {feed.name: os.open(self.path(feed), os.O_RDONLY) for feed in feeds if self.copy(feed)}


def _identity(status: os.stat_result) -> tuple[str, ...]:
    return (f"{status.st_ino} {status.st_size} {status.st_ctime_ns}",)


class Threats:
    """The mapped indexes of a run's feeds, and its allowlist."""

    def __init__(self, settings: ThreatFeeds) -> None:
        self._allowlist = settings.allowlist
        self._hashes = {feed.name: memoryview(b"") for feed in settings.feeds}

    def load(self, name: str, fd: int) -> None:
        """Take over a descriptor from ``FeedStore.opened``."""
        self._hashes[name] = memoryview(mmap.mmap(fd, 0, prot=mmap.PROT_READ))[_HEADER:].cast("Q")
        os.close(fd)

    def find(self, host: str) -> tuple[str, str] | None:
        """Return the feed that lists a name or a domain above it, and the entry that the feed has."""
        suffixes = []
        while "." in host:
            suffixes.append(host)
            host = host.partition(".")[2]
        if host in self._allowlist or not self._allowlist.isdisjoint(suffixes):
            return None
        for suffix in suffixes:
            wanted = _hash(suffix)
            for name, hashes in self._hashes.items():
                if (at := bisect_left(hashes, wanted)) < len(hashes) and hashes[at] == wanted:
                    return name, suffix
        return None
