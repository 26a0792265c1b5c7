"""Find the processes that belong to one run."""

import os
import select
from pathlib import Path

from tests.harness.box import TIMEOUT


def descendants(pid):
    """The command line of each process below ``pid``, by pid."""
    found = {}
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, _read(listing).split()):
            found[child] = _read(Path(f"/proc/{child}/cmdline")).replace("\0", " ")
            found |= descendants(child)
    return found


def _read(path):
    try:
        return path.read_bytes().decode(errors="replace")
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        return ""


def watch(pids):
    """A function that waits for all of them to end, and says if they did. Reused pids cannot fool it."""
    handles = [os.pidfd_open(pid) for pid in pids]

    def ended():
        try:
            return all(select.select([handle], [], [], TIMEOUT)[0] for handle in handles)
        finally:
            for handle in handles:
                os.close(handle)

    return ended
