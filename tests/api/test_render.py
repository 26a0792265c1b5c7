"""The printed policy loads back with the same meaning."""

from pathlib import Path

import pytest

from enforcer.api.render import render
from enforcer.core.state import dirs

EXAMPLES = sorted(Path(dirs.shipped("policies"), "examples").glob("*.toml"))
RULE = "[[rule]]\nname = 'r'\naction = 'block'\nargv_regex = '\\d\"'\nmessage = \"é\\u007f\\n\\U0001F600\"\n"
FARADAY = """
[meta]
version = 1
default_action = "deny"
on_policy_error = "deny"
on_supervisor_timeout_ms = 100
[filesystem]
read_globs = ["/usr/**"]
write_globs = ["/tmp/out/**"]
allow_globs = ["${HOME}/w/**"]
require_enforced = false
no_bootstrap_reads = true
[network]
block_all = false
allowed_hosts = ["a.test"]
denied_hosts = ["b.test"]
proxy_port = 8080
kernel_pin = false
allowed_local_ports = [5432]
[network.routes.model]
upstream = "https://a.test"
endpoint_rules = [{ method = "POST", path = "/v1/*" }]
"""


def meaning(policy):
    """What a policy does. A profile's pattern differs from a file's, unless it is the whole disk."""
    patterns = {
        key: {(each.prefix, each.tail, each.exception, each.rank > 0 or each.text == "/") for each in found}
        for key, found in policy.files.patterns.items()
    }
    network = policy.network and policy.network._replace(user_written=False, by_defaults=False)
    return policy._replace(
        sources=(),
        rules=[(rule.action, rule.reason, rule.conditions) for rule in policy.rules],
        files=policy.files._replace(patterns=patterns, default_rules=frozenset()),
        network=network and [set(v) if type(v) is tuple else v for v in network],
        environment=policy.environment.apply({"ANTHROPIC_API_KEY": "a", "GH_TOKEN": "b", "TMPDIR": "c", "AWS_X": "d"}),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"profiles": ["connected", "hardened"], "command": "claude"},
        {"filesystem": {"deny_globs": ["!.env", "${ODD}"], "read_globs": ["~/x"]}, "env": {"pass": ["TMPDIR"]}},
        {"text": "[filesystem]", "filesystem": {"deny_globs": ["a"]}},
        {"text": "[syscalls]\nallow = ['sysv_ipc', 'ptrace']", "profiles": ["hardened"]},
        {"text": "[network]\ndenied_hosts = 'a.test'"},
        {"text": RULE, "rule": [{"id": "r", "action": "allow", "uid": 1}]},
        {"text": FARADAY},
        *({"policy": str(path)} for path in EXAMPLES),
    ],
)
def test_loading_it_back(shelf, options):
    policy = shelf.load(**options)
    shelf.keeps_defaults = True
    assert meaning(shelf.load(render(policy, shelf.context))) == meaning(policy)


def test_a_profiles_patterns_are_shown(shelf):
    assert '# profile strict: "/h/w"' in render(shelf.load(), shelf.context)


def test_a_secret_is_not_expanded(shelf):
    text = render(shelf.load("[network]\n[env.set]\nKEY = '${API_KEY}'"), shelf.context)
    assert "${API_KEY}" in text
    assert "hunter2" not in text


def test_it_says_when_one_file_cannot_keep_the_ranks(shelf):
    text = "[filesystem]\ndeny_globs = ['*.key', '!a.key']"
    assert "lift more" not in render(shelf.load(text), shelf.context)
    assert "deny_globs lift more" in render(shelf.load(text, filesystem={"deny_globs": ["a.*"]}), shelf.context)
