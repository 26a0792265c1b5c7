import re

from tests.harness.fixtures import *  # noqa: F403
from tests.harness.governing import mandate  # noqa: F401
from tests.harness.layers import DEFAULT, LAYERS


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*mechanisms): collected only on the layers that use them all")
    config.addinivalue_line("markers", "layers(*names): its default layers, as the others would add nothing")


def pytest_generate_tests(metafunc):
    """Every test that uses ``box`` is a conformance test."""
    if "layer" in metafunc.fixturenames:
        module = metafunc.definition.path.stem
        marker = metafunc.definition.get_closest_marker("layers")
        usual = marker.args if marker else [name for name in DEFAULT if re.search(LAYERS[name].differs_in, module)]
        names = metafunc.config.getoption("layer") or usual
        metafunc.parametrize("layer", [LAYERS[name] for name in names], ids=names)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _applies(item)])
    items[:] = filter(_applies, items)


def _applies(item):
    layer = item.callspec.params.get("layer") if hasattr(item, "callspec") else None
    return all(layer is None or layer.uses.issuperset(marker.args) for marker in item.iter_markers("needs"))
