"""Each key of an exec rule, plain and negated."""

from types import SimpleNamespace

import pytest

from enforcer.core.policy.exec.evaluator import ExecEvaluator
from enforcer.core.policy.exec.keys import KEYS
from enforcer.core.policy.exec.request import Ancestor, ExecRequest, Program

DIGEST = "ab" * 32
PARENT, GRANDPARENT = Ancestor(("/t/make",), "make test"), Ancestor(("/t/agent",), "agent --go")
LINEAGE = SimpleNamespace(parents=lambda: [PARENT], ancestors=lambda: [PARENT, GRANDPARENT])


def program(*arguments, names=("/t/fetch", "/t/curl"), fresh=False, copies_of=()):
    return Program(names, () if fresh else names, names[-1], [names[0].rpartition("/")[2], *arguments], copies_of)


def evaluate(policy, asked, interpreters=()):
    request = ExecRequest(asked, interpreters, "/h/w/src", 1000, LINEAGE, {asked.resolved: DIGEST})
    return ExecEvaluator(policy.rules, policy.default_action).evaluate(request)


def fires(shelf, action, keys, asked, interpreters=()):
    policy = shelf.load(f"[[rule]]\nid = 'r'\naction = '{action}'\n{keys}")
    return evaluate(policy, asked, interpreters).rule_id == "r"


CASES = [
    ("uid", 1000, 0),
    ("exe", "/t/fetch", "/u/fetch"),
    ("exe", "/t//curl", "./curl"),
    ("exe_basename", "fetch", "fetc"),
    ("exe_basename", "${UNSET:-curl}", "${TOOL}"),
    ("exe_sha256", DIGEST.upper(), "cd" * 32),
    ("exe_glob", "/t/c*", "/u/**"),
    ("cwd_glob", "${WORKSPACE}", "tests"),
    ("argv_contains", "-s https", "-S"),
    ("argv_host_in", "*.test", "a.test:80"),
    ("argv_regex", "^fetch -s", "^-s"),
    ("argv_regex", "^/t/curl -s", "wget"),
    ("parent_exe", "${TOOL}", "agent"),
    ("parent_exe", "/t/make", "/u/make"),
    ("ancestor_exe", "agent", "sshd"),
    ("parent_argv", "test$", "--go"),
]


def test_every_key_has_a_case():
    assert {key for key, _, _ in CASES} == KEYS.keys() - {"git_does"}  # which needs a repository: test_guardrails.py


@pytest.mark.parametrize("action", ["allow", "deny"])
@pytest.mark.parametrize(("key", "hit", "miss"), CASES)
def test_a_list_means_any_and_not_means_none(shelf, action, key, hit, miss):
    asked = program("-s", "https://a.test/x")
    for value, matches in ((hit, True), (miss, False), ([miss, hit], True)):
        assert fires(shelf, action, f"{key} = {value!r}", asked) == matches
        assert fires(shelf, action, f"{key}_not = {value!r}", asked) != matches


@pytest.mark.parametrize(
    ("keys", "asked", "allow", "deny"),
    [
        ("", program(), True, True),
        ("exe_basename = 'curl'\nuid = 0", program(), False, False),
        ("exe_basename = 'curl'", program(fresh=True), False, True),
        ("exe_basename_not = 'curl'", program(fresh=True), False, True),
        ("exe = './built'", program(names=("/h/w/built",), fresh=True), True, True),
        ("exe_basename = 'nc'", program(copies_of=("/t/nc",)), False, True),
        ("exe_glob = '**/curl'", program(), False, True),
        ("argv_regex = '^curl -s'", program("-s"), False, True),
        ("argv_regex = 'a.*b'", program("a\nb"), False, True),
    ],
)
def test_doubt_goes_to_denial(shelf, keys, asked, allow, deny):
    assert (fires(shelf, "allow", keys, asked), fires(shelf, "deny", keys, asked)) == (allow, deny)


@pytest.mark.parametrize(
    ("arguments", "allowed", "denied_as_unlisted"),
    [
        ([], False, False),
        (["a.test"], False, False),
        (["HTTPS://A.test./x", "--url=http://me:pw@a.test:8080?q"], True, False),
        (["-c", "curl 'https://a.test' -o x"], True, False),
        (["https://a.test", "https://b.test"], False, True),
        (["https://a.test@b.test"], False, True),
        (["https://a.test @b.test"], False, True),
        (["https://b.test\\@a.test"], False, True),
        (["https://b.test#@a.test"], False, True),
        (["https://{a,b}.test"], False, True),
        (["https://a.test/?next=http://b.test"], False, True),
    ],
)
def test_hosts_in_arguments(shelf, arguments, allowed, denied_as_unlisted):
    assert fires(shelf, "allow", "argv_host_in = 'a.test'", program(*arguments)) == allowed
    assert fires(shelf, "deny", "argv_host_in_not = 'a.test'", program(*arguments)) == denied_as_unlisted


@pytest.mark.parametrize(
    ("action", "keys", "expected"),
    [
        ("deny", "exe_basename = 'perl'", True),
        ("allow", "exe_basename = 'perl'", False),
        ("deny", "exe_basename_not = 'curl'", False),
    ],
)
def test_only_a_denial_sees_the_interpreter(shelf, action, keys, expected):
    assert fires(shelf, action, keys, program(), (program(names=("/t/perl",)),)) == expected


def test_the_first_match_wins_under_either_spelling(shelf):
    policy = shelf.load(
        "[[rule]]\nname = 'quiet'\naction = 'block'\nargv_contains = '-s'\nmessage = 'speak up'\n"
        "[[rule]]\nid = 'curl'\naction = 'allow'\nexe_basename = 'curl'"
    )
    assert evaluate(policy, program("-s"))[:3] == ("deny", "quiet", "speak up")
    assert evaluate(policy, program())[:2] == ("allow", "curl")
    other = evaluate(policy, program(names=("/t/wget",)))
    assert (other.action, other.rule_id, other.remedy) == ("deny", "<default>", "--allow-command wget")
