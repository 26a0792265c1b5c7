"""Install the enforcer as a user would: from a wheel, into a virtual environment outside the checkout."""

import sys

from tests.harness.machine import CHECKOUT, system

WHEELS = CHECKOUT / "build/wheels"


def build_wheel(directory, source=CHECKOUT):
    system(sys.executable, "-B", "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=source)
    return next(directory.glob("*.whl"))


def install_commit(commit, directory):
    """Install an earlier commit of the checkout's history. Returns the path of the command."""
    (source := directory / "source").mkdir(parents=True)
    system("git", "--git-dir", CHECKOUT / ".git", "archive", "--output", directory / "source.tar", commit)
    system("tar", "-xf", directory / "source.tar", "-C", source)
    return install(build_wheel(directory / "dist", source), directory / "venv")


def install(requirement, prefix):
    """Returns the path of the command."""
    assert WHEELS.is_dir(), "run `make test-setup` first"
    system(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip = (sys.executable, "-m", "pip", "--isolated", "--python", prefix / "bin/python", "install", "--quiet")
    system(*pip, "--no-cache-dir", "--no-index", "--find-links", WHEELS, requirement, umask=0o022)
    return prefix / "bin/enforcer"
