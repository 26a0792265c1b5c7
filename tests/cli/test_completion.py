import pytest

from enforcer.cli.commands import COMMANDS
from enforcer.cli.completion_words import complete


def test_every_command_offers_its_options():
    for words in (name.split() for name in COMMANDS if name != "policy"):
        assert "--help" in complete([*words, "--"])[1], words


@pytest.mark.parametrize(
    ("line", "also", "words"),
    [
        ("policy imp", "nothing", ["import"]),
        ("wrap --quiet --profile str", "nothing", ["strict"]),
        ("check --without=land", "nothing", ["landlock"]),
        ("why --policy read co", "nothing", ["connect"]),
        ("run --workspace ", "folders", []),
        ("run -- ", "commands", []),
        ("run make --pro", "files", []),
        ("nonsense --", "nothing", []),
    ],
)
def test_what_comes_next(line, also, words):
    assert complete(line.split(" ")) == (also, words)
