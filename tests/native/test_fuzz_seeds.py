"""The native broker's fuzz targets still run, on their seeds and on each input that once broke them, without clang."""

import pytest

from fuzz.native.run import HERE, TARGETS
from tests.harness import sanitizers
from tests.harness.machine import system

TABLE, CALLS = TARGETS


@pytest.mark.parametrize("target", [TABLE, pytest.param(CALLS, marks=pytest.mark.root)], ids=lambda target: target.name)
def test_seeds_and_findings(target, tmp_path):
    program = sanitizers.build(tmp_path / "replay", HERE / "replay.c", *target.arguments)
    inputs = target.write_inputs(tmp_path / "inputs")
    returned = system(program, *inputs).split()
    assert len(returned) == len(inputs) and returned.count("0") > len(inputs) / 2
