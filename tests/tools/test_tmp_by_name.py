"""Real tools that use /tmp by name, on a host with no user namespaces."""

import pytest

from tests.harness.agents import serve_model, set_up, show
from tests.harness.attempts import grants, prepare
from tests.harness.host_tmp import *  # noqa: F403
from tests.harness.layers import LAYERS
from tests.harness.machine import UID
from tests.harness.mock_model import LAST_WORDS


@pytest.fixture
def alone(user_box, host_tmp):
    user_box.layer = LAYERS["no-userns"]
    return user_box


@pytest.mark.parametrize("option", ["", "-S /tmp/socket"], ids=["usual", "named"])
def test_tmux_runs_beside_the_users_own(alone, host_tmp, option):
    prepare(alone, "tmux -f /dev/null new-session -d -s outside sleep 600")
    try:
        tmux = f"tmux {option} -f /dev/null"
        script = f"{tmux} new-session -d -s inside 'touch ran; {tmux} wait-for -S ran; cat' && {tmux} wait-for ran"
        result = grants(alone, f"{script} && {tmux} ls -F '#S' > sessions", f"! tmux -S /tmp/tmux-{UID}/default ls")
        assert (alone.workspace / "sessions").read_text() == "inside\n" and (alone.workspace / "ran").exists(), result
        assert prepare(alone, "tmux ls -F '#S'") == "outside\n"
        assert [path.name for path in host_tmp.iterdir()] == [f"tmux-{UID}"]
    finally:
        alone.bare("tmux kill-server")


def test_pnpm_installs_in_it(alone, scratch, host_tmp):
    tools = show("tools", scratch / "tools")
    prepare(alone, """mkdir package; echo '{"name": "dep", "version": "1.0.0"}' > package/package.json""")
    prepare(alone, "touch package/index.js; tar czf dep.tgz package")
    add = f"{tools}/js/node_modules/.bin/pnpm add --offline --store-dir /tmp/store {alone.workspace}/dep.tgz"
    script = f"mkdir /tmp/app && cd /tmp/app && echo {{}} > package.json && {add} && node -e 'require(\"dep\")'"
    result = alone.sh(script, flags=["--read", tools])
    assert result.status == 0 and not list(host_tmp.iterdir()), result


def test_claude_writes_and_reads_a_file_in_it(alone, scratch, internet, host_tmp):
    _, command = set_up(alone, scratch, "claude")
    theirs = alone.write(f"/tmp/claude-{UID}/theirs")
    steps = {"write": ("Write", {"file_path": "/tmp/notes/plan.md", "content": "written"})}
    model = serve_model(internet, steps | {"copy": ("Bash", {"command": "cp /tmp/notes/plan.md ."})})
    result = alone.run(*command)
    assert result.status == 0 and LAST_WORDS in result.out, result
    assert (alone.workspace / "plan.md").read_text() == "written", model.results
    assert sorted(host_tmp.rglob("*")) == [theirs.parent, theirs]
