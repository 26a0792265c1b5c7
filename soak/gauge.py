"""The memory and descriptors of a run's own processes, sampled between equal rounds of work."""

import os
import statistics
from pathlib import Path
from typing import NamedTuple

from tests.harness.processes import descendants

ROUNDS = 50
_SLACK_KIB = 1024  # for each process: one of Python's arenas
_BURST_KIB = 32 << 10  # that a process may hold for a moment, above its level at rest
_NATIVE = "native broker"
_KEPT_BY_WORKERS = 8  # each of at most four may hold two descriptors for its latest caller


class Sample(NamedTuple):
    kib: int  # anonymous, resident or swapped
    peak_kib: int  # how far the resident set has ever been above its present size
    descriptors: int


class Gauge:
    def __init__(self, pid):
        self._pid = pid
        self._rounds = []

    def sample(self):
        """The sandbox must be at rest, with nothing but its shell running."""
        family = {pid: line for pid, line in descendants(self._pid).items() if not line.startswith("bash ")}
        names = {self._pid: "supervisor"} | {pid: _role(line) for pid, line in family.items()}
        self._rounds.append({(name, pid): _measure(pid) for pid, name in names.items()})

    def assert_level(self, figures):
        """The last tenth of the rounds against the second: the first fills caches and starts helpers."""
        tenth = len(self._rounds) // 10
        early, late = self._rounds[tenth : 2 * tenth], self._rounds[-tenth:]
        assert early[0].keys() == late[-1].keys(), "the run's processes have changed"
        grown = []
        for index, key in enumerate(early[0]):
            was, now = (_level([each[key] for each in rounds]) for rounds in (early, late))
            story = (
                f"{was.kib} -> {now.kib} KiB (peak +{now.peak_kib}), {was.descriptors} -> {now.descriptors} descriptors"
            )
            figures[f"{index} {key[0]}"] = story
            leaks = now.descriptors > was.descriptors + (_KEPT_BY_WORKERS if key[0] == _NATIVE else 0)
            if now.kib > was.kib + _SLACK_KIB or now.peak_kib > _BURST_KIB or leaks:
                grown.append(f"{key[0]}: {story}")
        assert not grown


def _role(line):
    if line.startswith("enforcer-broker"):
        return _NATIVE
    return "proxy" if "enforcer.core.proxy" in line else "init or helper"


def _measure(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    assert "RssAnon" in status, f"{status['Name']} is a zombie"
    anonymous, swapped, peak, now = (int(status[key].split()[0]) for key in ("RssAnon", "VmSwap", "VmHWM", "VmRSS"))
    return Sample(anonymous + swapped, peak - now, len(os.listdir(f"/proc/{pid}/fd")))


def _level(samples):
    """The fewest descriptors, since a round's last connection may still be closing."""
    kib, peaks, descriptors = zip(*samples, strict=True)
    return Sample(statistics.median_low(kib), max(peaks), min(descriptors))
