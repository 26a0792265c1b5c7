"""A launch that is killed before its sandbox is built."""

import pytest

from tests.harness.box import wait_until
from tests.harness.processes import descendants, watch

pytestmark = pytest.mark.always_on("no-userns", "root-cgroup")

STALLING = """#!{python} -I
import sys, time
from enforcer.core.sandbox.init import Init
Init._build = lambda self: (open("stalled", "w").close(), time.sleep(600))
from enforcer.cli.main import main
sys.exit(main())
"""


def test_init_does_not_outlive_the_launcher(box):
    box.command = box.write(box.home / "tools/enforcer", STALLING.format(python=box.command.with_name("python")), 0o755)
    run = box.start_run("true")
    wait_until((box.workspace / "stalled").exists)
    family = descendants(run.pid)
    assert family
    ended = watch(family)
    run.kill()
    assert ended()
