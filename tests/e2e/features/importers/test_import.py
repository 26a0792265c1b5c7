"""Policies imported from each format, at work."""

import json

import pytest

from tests.harness.clients import curl
from tests.harness.internet import GOOD, OTHER

SOURCES = {
    "agentsh": f"""
version: 1
file_rules:
  - {{name: secret, paths: ["${{PROJECT_ROOT}}/secret"], operations: ["*"], decision: deny}}
  - {{name: project, paths: ["${{PROJECT_ROOT}}/**", /dev/null], operations: ["*"], decision: allow}}
  - {{name: system, paths: ["/usr/**", "/etc/**"], operations: [read, open, stat, list, readlink], decision: allow}}
network_rules: [{{name: good, domains: [{GOOD.name}], ports: [80], decision: allow}}]
command_rules:
  - {{name: fifo, commands: [mkfifo], args_patterns: ["^fifo$"], decision: deny}}
  - {{name: rest, commands: [bash, cat, curl, mkfifo], decision: allow}}
""",
    "shadi": json.dumps({"allow": ["."], "net_block": False, "net_allow": [GOOD.name], "block_command": ["mkfifo"]}),
    "sandbox-runtime": json.dumps(
        {"network": {"allowedDomains": [GOOD.name]}, "filesystem": {"denyRead": ["secret"], "allowWrite": ["."]}}
    ),
    "clash": f"""
sandbox:
  filesystem: [read: /**, write: $CWD/**, execute: "/usr/bin/{{bash,cat,curl}}"]
  network: {{allow: {GOOD.name}}}
  syscalls: {{deny: [ptrace, mount]}}
""",
}
LEFT_OPEN = {"agentsh": set(), "shadi": {"secret"}, "sandbox-runtime": {"fifo"}, "clash": {"secret"}}
ATTEMPTS = {
    "write": "echo > new",
    "good": curl(f"http://{GOOD.name}/"),
    "secret": "cat secret",
    "outside": "echo > ../outside/new",
    "other": curl(f"http://{OTHER.name}/"),
    "fifo": "mkfifo fifo",
}
SCRIPT = "; ".join(f"({attempt}) > /dev/null && echo {name}" for name, attempt in ATTEMPTS.items())


@pytest.mark.parametrize("tool", SOURCES)
def test_an_imported_policy_holds(user_box, internet, tool):
    user_box.keeps_defaults = True
    user_box.write("secret", "text")
    imported = user_box.enforcer("policy", "import", user_box.write("source", SOURCES[tool]))
    assert imported.status == 0 and f"({tool})" in imported.out, imported
    result = user_box.sh(SCRIPT, policy=imported.out)
    assert set(result.out.split()) == {"write", "good"} | LEFT_OPEN[tool], result
    assert set(user_box.bare(f"rm -f fifo; {SCRIPT}").out.split()) == set(ATTEMPTS)


def test_the_format_can_be_named_and_a_grant_widened(user_box):
    user_box.keeps_defaults = True
    partial = SOURCES["agentsh"].replace('["*"], decision: allow', "[read, write], decision: allow")
    source = user_box.write("source", partial)
    exact, wider = (
        user_box.enforcer("policy", "import", "--from", "agentsh", *flags, source) for flags in ([], ["--approximate"])
    )
    assert user_box.sh("echo > new", policy=exact.out).status != 0
    assert user_box.sh("echo > new", policy=wider.out).status == 0 and "LOOSER" in wider.out
    assert "(agentsh)" not in user_box.enforcer("policy", "import", "--from", "clash", source).out
