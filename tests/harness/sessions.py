"""Look at a box's sessions as their owner does, and make some up."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness.box import wait_until

__all__ = ["owner", "user"]


class Owner:
    def __init__(self, box):
        self.box = box
        self.directory = (Path("/var/lib") if box.layer.as_root else box.home / ".local/state") / "enforcer/sessions"

    def start(self, *arguments, **options):
        return self.box.spawn([self.box.command, *arguments], as_root=self.box.layer.as_root, **options)

    def __call__(self, *arguments, **options):
        return self.box.finish(self.start(*arguments, **options))

    def json(self, *arguments):
        result = self(*arguments, "--json")
        assert result.out, result
        return json.loads(result.out)

    def events(self, session):
        return [json.loads(line) for line in (self.directory / session / "audit.jsonl").read_text().splitlines()]

    def background(self, script, **options):
        """Start a run; return its process and its id once the script has begun."""
        process = self.box.start_run("bash", "-c", f"echo begun; {script}", **options)
        assert process.stdout.readline() == b"begun\n"
        with self.box.log.open() as log:
            return process, json.loads(log.readline())["session"]

    def detach(self, script, *flags):
        result = self.box.enforcer("run", "--detach", *flags, "--", "bash", "-c", script)
        assert result.status == 0, result
        return result.out.strip()

    def await_end(self, session):
        wait_until(lambda: session not in [each["id"] for each in self.json("ps")])

    def invent(self, session, events):
        """A session that has only a log. An event that is bytes is written as it is."""
        head = {"v": 1, "ts": 1_700_000_000, "session": session}
        lines = (each if isinstance(each, bytes) else json.dumps(head | each).encode() + b"\n" for each in events)
        return self.box.write(self.directory / session / "audit.jsonl", b"".join(lines))


def _owner(box):
    owner = Owner(box)
    shutil.rmtree(owner.directory, ignore_errors=True)  # root's is on an overlay that lasts for the test process
    yield owner
    for socket in owner.directory.glob("*/*.terminal"):
        owner("stop", "-t", "0", socket.parent.name)


@pytest.fixture
def owner(box):
    yield from _owner(box)


@pytest.fixture
def user(user_box):
    """The same on the rootless layer alone."""
    yield from _owner(user_box)
