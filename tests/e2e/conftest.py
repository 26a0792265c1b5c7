from tests.harness.fixtures import *  # noqa: F403
from tests.harness.layers import DEFAULT, LAYERS


def pytest_generate_tests(metafunc):
    """Every test that uses ``box`` is a conformance test."""
    if "layer" in metafunc.fixturenames:
        names = metafunc.config.getoption("layer") or DEFAULT
        metafunc.parametrize("layer", [LAYERS[name] for name in names], ids=names)
