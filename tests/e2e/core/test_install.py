"""Installed from a wheel or from a git URL, away from the checkout, the enforcer runs with its profiles."""

import zipfile

import pytest

from tests.harness.install import build_wheel, install
from tests.harness.machine import CHECKOUT, system

PROFILES = sorted(path.stem for path in (CHECKOUT / "policies/profiles").glob("*.toml"))
DENY = ("--deny-domain", "denied.test")


def from_wheel(directory):
    return build_wheel(directory)


def from_git(directory):
    git = ("git", "-c", "safe.directory=*", "-c", "user.name=test", "-c", "user.email=test@example.test")
    files = system(*git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines()
    directory.mkdir()
    system("cp", "--parents", *(name for name in files if (CHECKOUT / name).exists()), directory, cwd=CHECKOUT)
    for step in (("init",), ("add", "-A"), ("commit", "-m", "The working tree")):
        system(*git, *step, cwd=directory)
    return f"git+file://{directory}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_it_runs_with_every_profile(user_box, source):
    box = user_box
    box.command = install(source(box.home / "source"), box.home / "venv")
    system("rm", "-rf", box.home / "source", box.home / ".cache/enforcer")
    box.write(".env", "hidden")
    box.write(box.home / "bin/gh", "#!/bin/sh\necho a-stored-token\n", 0o755)  # which the github profile asks
    box.env |= {"PATH": f"{box.home}/bin:{box.env['PATH']}", "SSH_AUTH_SOCK": f"{box.home}/agent.sock"}
    assert len(PROFILES) >= 5
    for profile in (name for name in PROFILES if name != "nothing"):
        result = box.sh("echo shown; cat .env; getent hosts denied.test", flags=["--profile", profile, *DENY])
        assert result.out == "shown\n", profile
        assert result.denied("dns"), profile


def test_the_wheel_suits_any_python_and_installs_one_name(tmp_path):
    wheel = build_wheel(tmp_path)
    names = zipfile.ZipFile(wheel).namelist()
    assert "-py3-none-linux_" in wheel.name and "enforcer/data/native/enforcer-broker" in names
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"enforcer"}
    assert "enforcer/data/netfilter/ruleset.toml" in names


def test_the_demo_allows_and_refuses(user_box):
    demo = user_box.write("demo", (CHECKOUT / "scripts/demo").read_text(), 0o755)
    lines = user_box.bare(f"{demo} {user_box.command}").out.splitlines()
    assert [line.split()[0] for line in lines] == ["allowed"] * 2 + ["REFUSED"] * 6
