"""A benchmark records its figures, and fails at its end if one misses its target, so that no miss hides a figure."""

import statistics
from pathlib import Path

import pytest

from bench import chart, writing
from bench.figures import Figure, Results, ratio
from bench.peers import checked, column, contenders, installed, program, workers  # noqa: F401
from bench.worker import in_turn
from tests.harness.fixtures import *  # noqa: F403
from tests.harness.machine import CHECKOUT, system

_RESULTS = Results()


def pytest_addoption(parser):
    parser.addoption("--against", help="the peers' table has bare, rootless and only these, separated by commas")
    parser.addoption("--figures", type=Path, default=CHECKOUT / "build", help="the folder for the results")


@pytest.fixture(scope="session")
def compiled(scratch):
    """Build one of this folder's C programs where the test's user can run it."""

    def compiled(name):
        system("gcc", "-O2", "-Wall", "-Werror", "-o", scratch / name, Path(__file__).with_name(f"{name}.c"))
        return scratch / name

    return compiled


@pytest.fixture(scope="session")
def results():
    return _RESULTS


@pytest.fixture
def record():
    """Takes the arguments of a ``Figure``."""

    def record(*arguments, **options):
        _RESULTS.figures.append(Figure(*arguments, **options))

    return record


@pytest.fixture
def compare(benchmark, record):
    """Record the median ratio to a baseline that runs in turn with ours, so that both meet the same noise.

    With ``at_most`` the ratio is of times, and with ``at_least`` of speeds.
    """

    def compare(name, ours, baseline, *, rounds, at_most=None, at_least=None):
        times = in_turn(benchmark, {"ours": ours, "baseline": baseline}, "ours", rounds)
        value, details = ratio(*(times.values() if at_most else reversed(times.values())))
        details |= {f"{side}_ms": statistics.median(each) * 1000 for side, each in times.items()}
        record(name, value, at_most=at_most, at_least=at_least, details=details)

    return compare


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    before = len(_RESULTS.figures)
    outcome = yield
    if missed := [each for each in _RESULTS.figures[before:] if not each.met]:
        pytest.fail("\n".join(f"{each.name}: {each}, and the target is {each.target}" for each in missed), False)
    return outcome


def pytest_runtest_logreport(report):
    test = _RESULTS.tests.setdefault(report.nodeid, {"outcome": "passed", "seconds": 0})
    test["seconds"] += report.duration
    if not report.passed:
        test["outcome"] = "failed"


def pytest_terminal_summary(terminalreporter, config):
    if not _RESULTS.tests:
        return
    files = {"bench.json": writing.as_json(_RESULTS), "bench.md": writing.as_markdown(_RESULTS)}
    if _RESULTS.columns:
        files["bench.svg"] = chart.as_svg(_RESULTS)
    (directory := config.getoption("figures")).mkdir(parents=True, exist_ok=True)
    (directory / "bench.svg").unlink(missing_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text)
    terminalreporter.section("figures")
    terminalreporter.line(f"{files['bench.md']}\nwritten to {', '.join(files)} in {directory}")
