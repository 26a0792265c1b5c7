"""The enforcer's directories, moved by a variable or a symlink."""

import pytest

from tests.harness.governing import keygen, policy_command

USUAL = ".local/state/enforcer"
FIND_LOGS = "grep -rl sandbox_config ."


def touch(box, *flags, **env):
    result = box.run("touch", "ran", flags=flags, env={name: str(value) for name, value in env.items()})
    assert (box.workspace / "ran").exists() == (result.status == 0), result
    (box.workspace / "ran").unlink(missing_ok=True)
    return result


@pytest.mark.parametrize("way", ["plain", "link-to-it", "link-in-it", "above-the-workspace", "another-project"])
def test_a_state_directory_in_a_project_is_refused(user_box, way):
    box = user_box
    setup, place = {
        "plain": ("true", box.workspace / "state"),
        "link-to-it": ("mkdir state; ln -s $PWD/state ~/link", box.home / "link"),
        "link-in-it": ("ln -s ~/outside link", box.workspace / "link"),
        "above-the-workspace": ("git init -q; mkdir part", box.workspace / "state"),
        "another-project": ("git init -q ~/outside", box.outside / "state"),
    }[way]
    assert box.bare(setup).status == 0
    if way == "above-the-workspace":
        box.workspace /= "part"
    result = touch(box, XDG_STATE_HOME=place)
    assert result.status == 126 and f"XDG_STATE_HOME puts {place}/enforcer in" in result.err
    box.env["XDG_STATE_HOME"] = str(place)
    for asked in (box.enforcer("check", "--plan"), box.enforcer("why", "read", "x"), policy_command(box, "keygen")):
        assert asked.status != 0 and "XDG_STATE_HOME puts" in asked.err
    assert not (place / "enforcer").exists()


def test_dotfiles_at_home_are_no_project(user_box):
    box = user_box
    assert box.bare("git init -q ~").status == 0
    assert touch(box, XDG_STATE_HOME=box.home / ".state").status == 0
    assert (box.home / ".state/enforcer/sessions").is_dir()
    whole = ("--workspace", box.home, "--", "true")
    assert box.enforcer("run", *whole, env={"XDG_STATE_HOME": f"{box.home}/.local/state"}).status == 0
    box.env["XDG_STATE_HOME"] = str(box.home / ".state")
    assert keygen(box, "--label", "x") and box.finish(box.spawn([box.command, "ps"], cwd=box.home)).status == 0
    assert box.finish(box.spawn([box.command, "policy", "keygen"], cwd=box.home)).err.count("never overwritten") == 1


@pytest.mark.parametrize("link", [USUAL, f"{USUAL}/sessions"])
def test_what_the_usual_place_links_to_is_hidden_from_every_run(user_box, link):
    box = user_box
    box.mkdir((box.home / link).parent)
    assert box.bare(f"mkdir -pm 700 state/enforcer && ln -s $PWD/state/enforcer ~/{link}").status == 0
    assert touch(box, **({"XDG_STATE_HOME": box.workspace / "state"} if link == USUAL else {})).status == 0
    assert box.bare(FIND_LOGS).out and not box.sh(FIND_LOGS).out


def test_a_cache_in_the_workspace_is_not_used(user_box):
    box = user_box
    assert touch(box, XDG_CACHE_HOME=box.outside).status == 0 and any((box.outside / "enforcer").iterdir())
    assert touch(box, XDG_CACHE_HOME=box.workspace / "cache").status == 0
    assert not list(box.workspace.glob("cache/enforcer/*"))


def test_configuration_in_the_workspace_is_refused_until_every_run_guards_it(user_box):
    box = user_box
    for _ in range(2):  # an empty one, which the first run leaves, has nothing to guard
        assert touch(box, XDG_CONFIG_HOME=box.workspace / "config").status == 0
    mine = box.write("config/enforcer/policies/mine.toml", "")
    assert "XDG_CONFIG_HOME puts" in touch(box, XDG_CONFIG_HOME=box.workspace / "config").err
    assert box.bare("mkdir -p ~/.config && ln -s $PWD/config/enforcer ~/.config/enforcer").status == 0
    assert touch(box, XDG_CONFIG_HOME=box.workspace / "config").status == 0
    box.sh(f"echo x > {mine}")
    assert mine.read_text() == ""
