"""A grant of a path that does not exist widens the kernel's rules only where something holds the exact ones."""

import pytest

from enforcer.core.plan.files.lsm import kernel_rules
from enforcer.core.plan.host import SECCOMP_NOTIFY
from enforcer.core.plan.scan import ABSENT
from enforcer.core.policy.files import dfa
from enforcer.core.policy.files.rules import READ, WRITE
from tests.harness.plans import WORKSPACE, grant, host, plan

TOOL = "/h/.deep/tool"
POLICY = f'[filesystem]\nallow_globs = ["${{WORKSPACE}}", "{TOOL}"]\n'
DISK = {"grants": (grant(WORKSPACE), grant(TOOL, kind=ABSENT)), "exists": {"/h", WORKSPACE}.__contains__}


def test_the_automaton_opens_the_path_and_the_way_to_it():
    made = plan(POLICY, host(bpf=True), **DISK)
    files, extras = kernel_rules(made.policy.files, made.view, made.scan, made.interception.writes, False)
    allows = dfa.compile_dfa(files, dfa.Extras(*extras)).allows
    assert made.interception.writes  # the broker keeps links and files off the way
    assert allows(WRITE, "/h/.deep", True) and allows(WRITE, TOOL, True) and allows(READ, f"{TOOL}/state")
    assert not any(allows(access, path) for access in (READ, WRITE) for path in ("/h/other", "/h/.deep/other"))


def test_the_mounts_open_the_directory_and_the_verdicts_do_not():
    made = plan(POLICY, **DISK)
    assert made.interception.everything and not made.mounted.mount_at("/h/other").read_only
    assert made.rules.evaluate(WRITE, f"{TOOL}/state").allowed and not made.rules.evaluate(WRITE, "/h/other").allowed


@pytest.mark.parametrize(
    ("text", "lacking"),
    [(POLICY + 'mode = "static"', ()), (POLICY, (SECCOMP_NOTIFY,)), ("meta.require_race_free = true\n" + POLICY, ())],
)
def test_nothing_is_widened_where_the_name_cannot_be_kept_to(text, lacking):
    made = plan(text, host(*lacking), **DISK)
    assert not made.scan.bases and made.mounted.mount_at("/h/other").read_only
    assert not made.rules.evaluate(WRITE, TOOL).allowed and "create it first" in made.notices[0]
