"""A run passes only if every layer was tested, or shown to fall back, and nothing failed."""

import pytest

from vagrant import results
from vagrant.kernels import Kernel
from vagrant.report import Outcome, problems, table
from vagrant.results import Result

KERNEL = Kernel("6.1", ("stable",), frozenset({"landlock"}))
LAYERS = {"rootless": frozenset({"landlock"}), "lsm": frozenset({"bpf_lsm"})}
CHECK = Result("check", "kernel", True, 1)
GOOD, BAD = Result("good", "rootless", True, 1), Result("bad", "rootless", False, 1)
REFUSED = Result("refusal", "lsm", True, 1, refusal=True)
OTHER = Result("other", "other", True, 1)


def outcome(*found, error=""):
    return Outcome(KERNEL, "6.1.0", 12.4, found, error)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (outcome(CHECK, GOOD, REFUSED), []),
        (outcome(CHECK, OTHER, REFUSED), []),
        (outcome(CHECK, GOOD, BAD, REFUSED), ["failed: bad"]),
        (outcome(CHECK, REFUSED), ["no test ran for 'rootless'"]),
        (outcome(CHECK, GOOD), ["no test ran for 'lsm'"]),
        (outcome(GOOD, REFUSED), ["no test ran for 'kernel'"]),
        (outcome(error="did not boot"), ["did not boot"]),
        (outcome(CHECK, GOOD, REFUSED, error="hung"), ["hung"]),
    ],
)
def test_problems(run, expected):
    assert problems(run, LAYERS) == expected


def test_one_layer_does_not_stand_in_for_another():
    layers = {"rootless": LAYERS["rootless"], "root": LAYERS["rootless"]}
    assert problems(outcome(CHECK, GOOD, OTHER), layers) == ["no test ran for 'root'"]


def test_the_table():
    assert table([outcome(CHECK, GOOD, REFUSED), outcome(CHECK, GOOD, BAD, OTHER)], LAYERS).splitlines() == [
        "kernel  release  as listed  rootless       lsm         other     time  result",
        "6.1     6.1.0    yes        1 passed       falls back  -         12 s  passed",
        "6.1     6.1.0    yes        1 of 2 FAILED  -           1 passed  12 s  FAILED",
    ]


def test_results_survive_a_guest_that_dies_in_mid_line(tmp_path):
    path = tmp_path / "results"
    assert results.read(path) == []
    results.append(path, GOOD)
    with path.open("a") as file:
        file.write('{"test": "ha')
    assert results.read(path) == [GOOD]
