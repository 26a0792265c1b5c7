import pytest

from enforcer.cli.commands import COMMANDS
from enforcer.cli.completion_words import complete
from enforcer.core.state import dirs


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


def test_a_hostile_name_is_never_offered(tmp_path, monkeypatch):
    """The shell would put it on the command line unquoted."""
    monkeypatch.setattr(dirs, "shipped", lambda name: str(tmp_path))
    (tmp_path / "profiles").mkdir()
    for name in ("plain", "p;id", "p$(id)", "p q", "p\nid"):
        (tmp_path / "profiles" / f"{name}.toml").touch()
    assert complete(["run", "--profile", "p"]) == ("nothing", ["plain"])
