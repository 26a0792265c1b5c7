import os

import pytest

from enforcer.core.state.cache import Cache


@pytest.fixture
def directory(tmp_path):
    """Holds one entry, whose value is "first"."""
    assert Cache(str(tmp_path / "cache")).get("kind", 1, lambda: "first") == "first"
    return tmp_path / "cache"


def test_an_entry_is_built_once_for_its_inputs(directory):
    assert Cache(str(directory)).get("kind", 1, lambda: "second") == "first"
    assert Cache(str(directory)).get("kind", 2, lambda: "second") == "second"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda entry: entry.write_bytes(entry.read_bytes().replace(b"first", b"wrong")),
        lambda entry: entry.write_bytes(b""),
        lambda entry: entry.chmod(0o666),
        lambda entry: entry.parent.chmod(0o777),
        lambda entry: os.chown(entry, 4242, 4242),
        lambda entry: os.chown(entry.parent, 4242, 4242),
        lambda entry: entry.symlink_to(entry.rename(entry.with_name("elsewhere"))),
        lambda entry: (entry.unlink(), os.mkfifo(entry, 0o600)),
    ],
    ids=["changed", "empty", "open", "open folder", "another's", "another's folder", "symlink", "fifo"],
)
def test_a_doubtful_entry_is_not_trusted(directory, spoil):
    spoil(next(directory.iterdir()))
    assert Cache(str(directory)).get("kind", 1, lambda: "second") == "second"


def test_a_cache_that_cannot_be_written_only_costs_time():
    assert Cache("/proc/nowhere").get("kind", 1, lambda: "built") == "built"


def test_the_cache_is_bounded(directory):
    for number in range(300):
        Cache(str(directory)).get("kind", number, str)
    assert len(list(directory.iterdir())) < 260
