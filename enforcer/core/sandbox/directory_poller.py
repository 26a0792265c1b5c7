"""Find the directories whose names have changed, by their change times, where inotify cannot be had."""

import os
import time
from collections.abc import Container

Stamp = tuple[int, int] | None  # a directory's inode and change time, or None if it is missing

_UNSURE = (-1, -1)
_COARSEST_CLOCK_NS = 2 * 10**9  # of any filesystem: a second change so soon may leave the time as it was


class DirectoryPoller:
    """The directories that are looked at in each round."""

    def __init__(self, kept: Container[str]) -> None:
        """A directory is dropped once it has gone, unless it is ``kept``."""
        self.stamps: dict[str, Stamp] = {}
        self._kept = kept

    def add(self, directory: str) -> None:
        """Start to look at a directory. Call this before listing it."""
        if directory not in self.stamps:
            self.stamps[directory] = _trusted(_stamp(directory))

    def changed(self) -> list[str]:
        """Return the directories that may have changed since they were added or last returned."""
        found = {directory: now for directory, then in self.stamps.items() if (now := _stamp(directory)) != then}
        for directory, stamp in found.items():
            if stamp or directory in self._kept:
                self.stamps[directory] = _trusted(stamp)
            else:
                del self.stamps[directory]
        return [directory for directory, stamp in found.items() if stamp]


def _stamp(directory: str) -> Stamp:
    try:
        status = os.lstat(directory)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _trusted(stamp: Stamp) -> Stamp:
    return _UNSURE if stamp and abs(time.time_ns() - stamp[1]) < _COARSEST_CLOCK_NS else stamp
