"""Long runs, each evaluated by its audit log, by what the enforcer holds, and by what is left afterwards."""

import argparse
import math
import time

import pytest

from soak.traces import Traces
from tests.harness.fixtures import *  # noqa: F403
from tests.harness.layers import LAYERS
from tests.harness.machine import system
from tests.harness.sessions import owner  # noqa: F401


def _scale(text):
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError("must be above 0 and at most 1")
    return float(text)


def pytest_addoption(parser):
    parser.addoption("--scale", type=_scale, default=1.0, help="do this fraction of each scenario")
    parser.addoption("--seed", type=int, default=1, help="chooses how and when runs are killed")
    parser.addoption("--layer", action="append", choices=LAYERS, help="rootless by default; repeatable")


def pytest_generate_tests(metafunc):
    names = metafunc.config.getoption("layer") or ["rootless"]
    metafunc.parametrize("layer", [LAYERS[name] for name in names], ids=names)


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture
def scaled(pytestconfig):
    return lambda full: math.ceil(full * pytestconfig.getoption("scale"))


@pytest.fixture(scope="session")
def private_temporaries(scratch, command):
    """So that whatever turns up in them is the enforcer's."""
    directories = [
        directory for directory in ("/tmp", "/dev/shm") if not any(map(_within(directory), (command, __file__)))
    ]
    for directory in directories:
        system("mount", "-t", "tmpfs", "tmpfs", directory)
    return directories


def _within(directory):
    return lambda path: str(path).startswith(f"{directory}/")


@pytest.fixture
def traces(owner, private_temporaries):  # noqa: F811
    return Traces(owner, private_temporaries)


@pytest.fixture
def figures(request):
    """A dictionary that is printed at the end, whether or not the scenario passes."""
    start, found = time.monotonic(), {}
    yield found
    request.node.user_properties += [*found.items(), ("seconds", round(time.monotonic() - start))]


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports(""):
        if report.when == "teardown" and report.user_properties:
            terminalreporter.section(report.head_line, "-")
            for name, value in report.user_properties:
                terminalreporter.line(f"{name:28}{value}")
