"""The mounts that a scan leads to, and verdicts on paths under them."""

import pytest

from enforcer.core.plan.files.path_rules import EXECUTE
from enforcer.core.plan.files.view import BIND, EMPTY, HOLLOW, MASK, PROC, SCRATCH
from enforcer.core.plan.scan import OWN_FILES, REGULAR
from enforcer.core.policy.files.rules import HIDE, NOEXEC, PROTECT, READ, WRITE
from tests.harness.plans import CONFINED, OPEN, WORKSPACE, grant, plan, restriction

GRANTS = (grant(WORKSPACE), grant("/usr", READ), grant("/h/drop", WRITE))
RESTRICTIONS = (
    restriction(HIDE, "/h/w/app/.env", REGULAR),
    restriction(HIDE, "/h/w/vault"),
    restriction(HIDE, "/h/w/vault/a/open", lifted=True),
    restriction(PROTECT, "/h/w/.git/hooks"),
    restriction(NOEXEC, "/h/w/data"),
)


def view(text=CONFINED, grants=GRANTS, **found):
    return plan(text, grants=grants, **found).view


def shape(built, path):
    mount = built.mount_at(path)
    return mount.path, mount.kind, mount.read_only


def test_a_confined_view_is_read_only_but_for_write_grants():
    built = view()
    assert shape(built, "/usr/bin") == ("/", BIND, True)
    assert shape(built, "/h/w/src") == (WORKSPACE, BIND, False)
    assert shape(built, "/h/drop") == ("/h/drop", BIND, False)
    assert shape(built, "/run/user") == ("/run", EMPTY, True)
    assert shape(built, "/proc/sys") == ("/proc", PROC, True)


def test_an_open_view_is_the_hosts_tree():
    built = view(OPEN, ())
    assert {shape(built, path) for path in ("/h", "/run", "/tmp", "/dev/shm")} == {("/", BIND, False)}


def test_limits_become_mounts_with_parents_first():
    built = view(restrictions=RESTRICTIONS)
    assert shape(built, "/h/w/app/.env") == ("/h/w/app/.env", MASK, True)
    assert shape(built, "/h/w/vault/a/other") == ("/h/w/vault", HOLLOW, True)
    assert shape(built, "/h/w/vault/a/open/file") == ("/h/w/vault/a/open", BIND, False)
    assert shape(built, "/h/w/.git/hooks/pre-commit") == ("/h/w/.git/hooks", BIND, True)
    assert built.mounts["/h/w/data"].noexec and not built.mounts["/h/w/data"].read_only
    assert list(built.mounts) == sorted(built.mounts)


def test_what_could_carry_a_limit_away_is_pinned():
    built = view(restrictions=RESTRICTIONS, anchors=("/h/w/links/hook",))
    assert built.pins == {"/h/w/app": True, "/h/w/.git": True, "/h/w/links": True, "/h/w/links/hook": False}


def test_a_nested_grant_adds_no_boundary_to_renames():
    assert "/h/w/build" not in view(grants=(*GRANTS, grant("/h/w/build"))).mounts


def test_a_grant_under_a_private_directory_is_bound_back():
    built = view(CONFINED + "private_tmp = true", (grant("/tmp/a/project"), grant("/run/tool", READ)))
    assert shape(built, "/tmp/a/other") == ("/tmp", SCRATCH, False)
    assert shape(built, "/tmp/a/project") == ("/tmp/a/project", BIND, False)
    assert shape(built, "/run/tool") == ("/run/tool", BIND, True)


def test_a_grant_inside_a_hidden_tree_is_dropped():
    built = view(grants=(*GRANTS, grant("/h/.ssh/keys")), restrictions=(restriction(HIDE, "/h/.ssh"),))
    assert shape(built, "/h/.ssh/keys") == ("/h/.ssh", MASK, True)
    assert built.grant(READ, "/h/.ssh/keys") is None


def test_no_exception_lifts_the_enforcers_own_files():
    restrictions = (
        restriction(HIDE, "/h/w/state", rule_id=OWN_FILES),
        restriction(HIDE, "/h/w/state/log", lifted=True),
    )
    built = view(restrictions=restrictions)
    assert built.restriction(HIDE, "/h/w/state/log").rule_id == OWN_FILES
    assert built.mount_at("/h/w/state/log").kind != BIND


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/h/w/src/new", {READ, WRITE, EXECUTE}),
        ("/usr/bin/git", {READ, EXECUTE}),
        ("/h/drop/file", {WRITE}),
        ("/h/other", set()),
        ("/h/w-2/file", set()),
        ("/h/w/app/.env", set()),
        ("/h/w/vault/key", set()),
        ("/h/w/vault/a/open/file", {READ, WRITE, EXECUTE}),
        ("/h/w/.git/hooks/new", {READ, EXECUTE}),
        ("/h/w/data/tool", {READ, WRITE}),
        ("/run/user", set()),
    ],
)
def test_verdicts(path, allowed):
    made = plan(CONFINED, grants=GRANTS, restrictions=RESTRICTIONS)
    verdicts = {access: made.rules.evaluate(access, path) for access in (READ, WRITE, EXECUTE)}
    assert {access for access, verdict in verdicts.items() if verdict.allowed} == allowed
    assert all(verdict.remedy for verdict in verdicts.values() if not verdict.allowed)


def test_a_remedy_is_the_smallest_change():
    made = plan(CONFINED, grants=GRANTS, restrictions=(*RESTRICTIONS, restriction(HIDE, "/h/.netrc", REGULAR)))

    def remedy(access, path):
        return made.rules.evaluate(access, path).remedy

    assert remedy(READ, "/h/w/vault/key") == "--unhide /h/w/vault/key"
    assert remedy(READ, "/h/.netrc") == remedy(READ, "/h/w/app/.env") and "--" not in remedy(READ, "/h/.netrc")
    assert remedy(WRITE, "/h/w/.git/hooks/x") == "--unprotect /h/w/.git/hooks/x"
    assert remedy(WRITE, "/usr/a*") == r"--write '/usr/a\*'"


def test_a_verdict_admits_that_a_later_file_is_not_covered():
    made = plan(CONFINED + 'deny_globs = "**/.env"\nmode = "static"', grants=GRANTS)
    verdict = made.rules.evaluate(READ, "/h/w/.env")
    assert verdict.allowed and "exist at the start" in verdict.reason
