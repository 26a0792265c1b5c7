"""Each benchmark is a ratio against a baseline that runs in turn with it, so both meet the same noise."""

import json
import os
import platform
import statistics
import time
from pathlib import Path

import pytest

from tests.harness.fixtures import *  # noqa: F403
from tests.harness.machine import CHECKOUT, system

REPORT = CHECKOUT / "build/bench.json"
_FIGURES = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def compiled(scratch):
    """Build one of this folder's C programs where the test's user can run it."""

    def compiled(name):
        system("gcc", "-O2", "-Wall", "-Werror", "-o", scratch / name, Path(__file__).with_name(f"{name}.c"))
        return scratch / name

    return compiled


@pytest.fixture
def compare(benchmark, pytestconfig):
    """Record the median of the rounds' ratios, and fail if it misses the target.

    With ``at_most`` the ratio is of times, and with ``at_least`` of speeds.
    """

    def compare(name, ours, baseline, *, rounds, at_most=None, at_least=None):
        baselines = []

        def time_baseline():
            start = time.perf_counter()
            baseline()
            baselines.append(time.perf_counter() - start)

        benchmark.pedantic(ours, setup=time_baseline, rounds=rounds, warmup_rounds=2)
        pairs = list(zip(benchmark.stats.stats.data, baselines[-rounds:], strict=True))
        low, ratio, high = statistics.quantiles(mine / base if at_most else base / mine for mine, base in pairs)
        figure = {
            "name": name,
            "ratio": ratio,
            "quartiles": [low, high],
            "target": f"<= {at_most}" if at_most else f">= {at_least}",
            "met": ratio <= at_most if at_most else ratio >= at_least,
            "rounds": rounds,
            "ours_ms": benchmark.stats.stats.median * 1000,
            "baseline_ms": statistics.median(baselines[-rounds:]) * 1000,
        }
        benchmark.extra_info.update(figure)
        pytestconfig.stash.setdefault(_FIGURES, []).append(figure)
        assert figure["met"], f"{name}: {ratio:.2f}, and the target is {figure['target']}"

    return compare


def pytest_terminal_summary(terminalreporter, config):
    if not (figures := config.stash.get(_FIGURES, [])):
        return
    machine = {"kernel": platform.release(), "cores": os.cpu_count(), "python": platform.python_version()}
    REPORT.write_text(json.dumps({"machine": machine, "figures": figures}, indent=2) + "\n")
    terminalreporter.section("ratios")
    terminalreporter.line(f"{'':54}{'ratio':>6}{'quartiles':>12}{'target':>9}{'ours, ms':>10}{'baseline':>10}")
    for each in figures:
        quartiles = "{:.2f}-{:.2f}".format(*each["quartiles"])
        terminalreporter.line(
            f"{each['name']:54}{each['ratio']:6.2f}{quartiles:>12}{each['target']:>9}"
            f"{each['ours_ms']:10.1f}{each['baseline_ms']:10.1f}{'' if each['met'] else '  MISSED'}"
        )
    terminalreporter.line(f"written to {REPORT}")
