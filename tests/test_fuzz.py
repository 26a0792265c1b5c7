"""Every fuzz target still runs, on its seeds and on each input that once broke it. This needs no atheris."""

import pytest

from fuzz.native import run as native
from fuzz.target import KEPT, find_targets

TARGETS = find_targets()


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_seeds_and_findings(target):
    accepted = [target.accepts(seed) for seed in target.seeds]
    assert any(accepted), "no seed gets as far as the invariant"
    for data in (b"", *target.kept()):
        target.accepts(data)


def test_every_finding_has_its_target():
    assert {directory.name for directory in KEPT.iterdir()} <= {target.name for target in (*TARGETS, *native.TARGETS)}
