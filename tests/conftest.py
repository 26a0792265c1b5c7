"""Rules for the whole suite."""

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.policies import context, shelf  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--layer", action="append", default=[], help="run the conformance suite on this layer; repeatable")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A skipped test proves nothing, so it counts as a failure."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"skipped, which this suite does not allow: {report.longrepr}"
    return report
