"""The core confines a command with no feature, and imports nothing outside itself to do it."""

RUN = """
import os, sys
from enforcer.core.base.features import Features
from enforcer.core.policy.load.selection import Selection, select_sources
from enforcer.core.policy.load.sources import PolicyPath
from enforcer.core.sandbox.run_context import build_context
from enforcer.core.sections.merge import merge
from enforcer.core.state.dirs import shipped
from enforcer.core.supervisor.run import Run

run_context = build_context(None, None, os.environ, Features())
flags = {"rule": [{"id": "r", "action": "ask", "exe_basename": "id"}]}
library = PolicyPath(shipped("policies") + "/profiles")
policy = merge(select_sources(Selection(None, (), "", flags), library, run_context.context), run_context.context)
Run(policy, run_context, ["sh", "-c", sys.argv[1]], None, list).run(())
print(sorted({name.split(".")[1] for name in sys.modules if name.startswith("enforcer.")}))
"""
SCRIPT = "echo made > new; cat new; cat .env; id -u; echo > ~/.bashrc && echo planted"


def test_it_allows_hides_and_denies(user_box, command):
    user_box.write(".env", "dummy\n")
    assert user_box.bare(SCRIPT).out.split() == ["made", "dummy", "4242", "planted"]
    result = user_box.finish(user_box.spawn([command.with_name("python"), "-I", "-c", RUN, SCRIPT]))
    assert result.out.split() == ["made", "['core']"], result.err
