"""Policy files in a temporary directory, for the unit tests."""

import pytest

from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.files import run_outside
from enforcer.core.policy.load.selection import Selection, select_sources
from enforcer.core.policy.load.sources import PolicyPath
from enforcer.core.sections.merge import merge
from enforcer.core.state import dirs
from enforcer.registry import FEATURES
from tests.harness.box import states_extends

VARIABLES = {
    "HOME": "/h",
    "WORKSPACE": "/h/w",
    "CWD": "/h/w/sub",
    "REPO": "/h/w",
    "REPO_GIT_DIR": "/h/w/.git",
    "SANDBOX_CACHE": "/h/.cache/box",
    "TOOL": "make",
    "EMPTY": "",
    "ODD": "/a*b/{c,d}",
    "API_KEY": "hunter2hunter2",
}


class Shelf:
    """Policy files in a temporary directory, read against a home and a workspace that are not on disk."""

    def __init__(self, directory, context):
        self.directory = directory
        self.context = context
        self.keeps_defaults = False  # else a text that has no `extends` starts from nothing
        self.library = PolicyPath(f"{dirs.shipped('policies')}/profiles", (f"{directory}/user", f"{directory}/system"))

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def load(self, text=None, *, policy=None, profiles=(), command="", **flags):
        policy = policy if text is None else self.write("policy.toml", text)
        if text is not None and not self.keeps_defaults and not states_extends(text):
            profiles = ("nothing", *profiles)
        return merge(
            select_sources(Selection(policy, tuple(profiles), command, flags), self.library, self.context), self.context
        )

    def error(self, text=None, **options):
        with pytest.raises(PolicyError) as caught:
            self.load(text, **options)
        return str(caught.value).replace(f"{self.directory}/", "")


@pytest.fixture(scope="session")
def context():
    lists = {"<start-up-files>": lambda: run_outside.start_up_files(VARIABLES)}
    return Context(VARIABLES, paths.resolve, lists, features=FEATURES)


@pytest.fixture
def shelf(tmp_path, context):
    return Shelf(tmp_path, context)
