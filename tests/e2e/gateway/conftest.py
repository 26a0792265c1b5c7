import pytest

from tests.harness.mock_api import KEY, MockApi


@pytest.fixture
def api(internet):
    mock = MockApi(internet.tls)
    yield mock
    mock.close()


@pytest.fixture
def keyed(user_box):
    """A rootless box whose user has the canary key."""
    user_box.env["CANARY"] = KEY
    return user_box
